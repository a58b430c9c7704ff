"""Customers: who is billed, where, and with which tax."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Self

import stdnum.vatin
from pydantic import Field, field_validator, model_validator

from onerater.catalog.model import Email, TaxCategoryText, check_country
from onerater.core.activity import record_change
from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input, Text, checked_by, parse_input
from onerater.core.paging import Page, contains_pattern
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import NotFoundError, RefusedError
from onerater.rating.periods import check_zone
from onerater.taxes.history import keep_replaced_settings
from onerater.taxes.rules import TaxSettings


class CustomerDetails(Input):
    """Tax left null follows the country and VAT id; payment terms left null are the seller's."""

    name: Text | None = None
    email: Email | None = None
    street: Text | None = None
    city: Text | None = None
    postcode: Text | None = None
    country: Annotated[str, checked_by(check_country)] | None = None
    timezone: Annotated[str, checked_by(check_zone)] = "UTC"
    vat_id: Text | None = None
    tax_category: TaxCategoryText | None = None
    tax_percent: Annotated[Decimal, Field(ge=0, le=100, decimal_places=4)] | None = None
    tax_exemption_reason: Text | None = None
    payment_terms_days: Annotated[int, Field(ge=0, le=3650)] | None = None
    po_number: Text | None = None

    @field_validator("vat_id")
    @classmethod
    def _passes_its_check_digits(cls, vat_id: str | None) -> str | None:
        # A tax number without country letters follows no scheme that we could check.
        if vat_id is None or not vat_id[:2].isalpha():
            return vat_id
        if not stdnum.vatin.is_valid(vat_id):
            raise ValueError(f"{vat_id!r} is not a valid VAT id; copy it again")
        return str(stdnum.vatin.compact(vat_id))


class Customer(CustomerDetails):
    id: Id
    stripe_customer_id: Id | None = None

    @model_validator(mode="after")
    def _tax_is_consistent(self) -> Self:
        if self.tax_category == "reverse_charge" and self.vat_id is None:
            raise ValueError("reverse charge needs the customer's vat_id")
        if self.tax_category not in (None, "standard") and self.tax_percent:
            raise ValueError(f"tax_percent must be empty or 0 with {self.tax_category}")
        return self


_COLUMNS = ", ".join(Customer.model_fields)
ADDRESS_FIELDS = ("street", "city", "postcode", "country", "vat_id")
_ON_INVOICES = ("name", "email", *ADDRESS_FIELDS, "timezone")


def buyer_snapshot(customer: Customer) -> dict[str, str]:
    """What an invoice keeps of its customer, whatever changes later."""
    return {name: value for name in _ON_INVOICES if (value := getattr(customer, name))}


def has_moved_since(customer: Customer, snapshot: Mapping[str, object]) -> bool:
    return snapshot.get("country") not in (None, customer.country)


def as_on_invoice(customer: Customer, snapshot: Mapping[str, object]) -> Customer:
    """Details that the invoice lacked are today's, unless they belong to another country."""
    abroad = ADDRESS_FIELDS if has_moved_since(customer, snapshot) else ()
    return customer.model_copy(update={**dict.fromkeys(abroad), **snapshot})


def editable_details(customer: Customer) -> dict[str, object]:
    return {name: getattr(customer, name) for name in CustomerDetails.model_fields}


def create_customer(engine: Engine, customer: Customer) -> Customer:
    with engine.db.transaction() as connection:
        if not insert_customers(connection, [customer], engine.now()):
            raise RefusedError(f"Customer {customer.id!r} exists already; update it instead.")
        created, subject = load_customer(connection, customer.id), f"customer:{customer.id}"
        record_change(
            connection, engine, "customer created", subject, {}, editable_details(created)
        )
        return created


def update_customer(engine: Engine, customer_id: str, changes: Mapping[str, object]) -> Customer:
    """Issued invoices keep the old details, and running subscriptions their time zone."""
    with engine.db.transaction() as connection:
        connection.execute("SELECT FROM customers WHERE id = %s FOR NO KEY UPDATE", [customer_id])
        customer, subject = load_customer(connection, customer_id), f"customer:{customer_id}"
        refuse_if_changed(engine, subject, editable_details(customer))
        before = dict(customer)
        after = dict(parse_input(Customer, {**before, **changes, "id": customer_id}))
        after["name"] = after["name"] or customer_id
        if changed := {name: value for name, value in after.items() if value != before[name]}:
            assignments = ", ".join(f"{name} = %({name})s" for name in changed)
            connection.execute(f"UPDATE customers SET {assignments} WHERE id = %(id)s", after)
            if changed.keys() & set(TaxSettings._fields):
                old = TaxSettings(*(before[name] for name in TaxSettings._fields))
                keep_replaced_settings(connection, customer_id, old, engine.now())
            record_change(connection, engine, "customer updated", subject, before, after, **changed)
        return load_customer(connection, customer_id)


def insert_customers(connection: Connection, customers: Sequence[Customer], now: datetime) -> int:
    """Leaves existing customers as they are, and returns how many were new."""
    rows = [{**dict(customer), "name": customer.name or customer.id} for customer in customers]
    return connection.execute(
        f"""
        INSERT INTO customers ({_COLUMNS}, created_at)
        SELECT {_COLUMNS}, %s FROM json_populate_recordset(NULL::customers, %s) ORDER BY id
        ON CONFLICT DO NOTHING
        """,
        [now, as_json(rows)],
    ).rowcount


def get_customer(engine: Engine, customer_id: str) -> Customer:
    with engine.db.connection() as connection:
        return load_customer(connection, customer_id)


def load_customer(connection: Connection, customer_id: str) -> Customer:
    if found := load_customers(connection, [customer_id]):
        return found[customer_id]
    raise NotFoundError(f"There is no customer {customer_id!r}.")


def load_customers(connection: Connection, ids: Iterable[str]) -> dict[str, Customer]:
    rows = connection.execute(
        f"SELECT {_COLUMNS} FROM customers WHERE id = ANY(%s::text[])", [text_array(ids)]
    )
    return {row.id: Customer.model_construct(**row._asdict()) for row in rows}


def list_customers(
    engine: Engine, *, search: str | None = None, after: str | None = None, limit: int = 100
) -> Page[Customer]:
    with engine.db.connection() as connection:
        rows = connection.execute(
            f"""
            SELECT {_COLUMNS} FROM customers
            WHERE id > %(after)s AND (%(search)s::text IS NULL
                  OR concat_ws(' ', id COLLATE "default", name, email) ILIKE %(search)s)
            ORDER BY id LIMIT %(limit)s + 1
            """,
            {"after": after or "", "search": search and contains_pattern(search), "limit": limit},
        ).fetchall()
    items = [Customer.model_construct(**row._asdict()) for row in rows[:limit]]
    return Page[Customer](items=items, next=items[-1].id if len(rows) > limit else None)
