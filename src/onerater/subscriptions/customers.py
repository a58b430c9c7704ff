"""Creating, changing and listing customers."""

from collections.abc import Mapping

from onerater.catalog.days import load_days
from onerater.core.activity import record_change
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import parse_input
from onerater.core.paging import Page
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import RefusedError
from onerater.subscriptions.customer_details import Customer, editable_details
from onerater.subscriptions.store.customers import (
    debtor_number_holders,
    insert_customers,
    load_customer,
    lock_customer,
    save_customer,
    search_customers,
)
from onerater.taxes.rules import TaxSettings
from onerater.taxes.store.earlier_tax_settings import keep_replaced_settings


def create_customer(engine: Engine, customer: Customer) -> Customer:
    with engine.db.transaction() as connection:
        _check_debtor_number(connection, customer)
        if not insert_customers(connection, [customer], engine.now()):
            raise RefusedError(f"Customer {customer.id!r} exists already; update it instead.")
        created, subject = load_customer(connection, customer.id), f"customer:{customer.id}"
        record_change(
            connection, engine, "customer created", subject, {}, editable_details(created)
        )
        return created


def update_customer(engine: Engine, customer_id: str, changes: Mapping[str, object]) -> Customer:
    """Changes its details. Issued invoices keep the old ones, and subscriptions their time zone."""
    with engine.db.transaction() as connection:
        lock_customer(connection, customer_id)
        customer, subject = load_customer(connection, customer_id), f"customer:{customer_id}"
        refuse_if_changed(engine, subject, editable_details(customer))
        before = dict(customer)
        after = dict(parse_input(Customer, {**before, **changes, "id": customer_id}))
        after["name"] = after["name"] or customer_id
        after["debtor_number"] = after["debtor_number"] or customer.debtor_number
        if changed := {name: value for name, value in after.items() if value != before[name]}:
            updated = customer.model_copy(update=changed)
            _check_debtor_number(connection, updated)
            save_customer(connection, updated)
            if changed.keys() & set(TaxSettings._fields):
                old = TaxSettings(*(before[name] for name in TaxSettings._fields))
                today = load_days(connection).day_of(engine.now())
                keep_replaced_settings(connection, customer_id, old, today)
            record_change(connection, engine, "customer updated", subject, before, after, **changed)
        return load_customer(connection, customer_id)


def get_customer(engine: Engine, customer_id: str) -> Customer:
    with engine.db.connection() as connection:
        return load_customer(connection, customer_id)


def list_customers(
    engine: Engine, *, search: str | None = None, after: str | None = None, limit: int = 100
) -> Page[Customer]:
    with engine.db.connection() as connection:
        found = search_customers(connection, search, after, limit + 1)
    items = found[:limit]
    return Page[Customer](items=items, next=items[-1].id if len(found) > limit else None)


def refuse_anothers_debtor_number(customer: Customer, holders: Mapping[int, str]) -> None:
    holder = holders.get(customer.debtor_number or 0, customer.id)
    if holder != customer.id:
        raise RefusedError(
            f"debtor_number {customer.debtor_number} belongs to customer {holder!r}; "
            "choose another."
        )


def _check_debtor_number(connection: Connection, customer: Customer) -> None:
    if number := customer.debtor_number:
        refuse_anothers_debtor_number(customer, debtor_number_holders(connection, [number]))
