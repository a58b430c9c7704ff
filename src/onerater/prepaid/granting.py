"""Giving or selling prepaid credit. Whoever bills the customer invoices its price at once."""

from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Self

from pydantic import Field, model_validator

from onerater.catalog.fields import Currency
from onerater.catalog.pricebook import load_price_book
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input, Text
from onerater.core.transactions import atomic
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import InvalidInputError, RefusedError, UnavailableError
from onerater.findings.wording import command
from onerater.invoices.drafts import total_up
from onerater.invoices.issuing import issue
from onerater.invoices.lines import Line, purchase_wording
from onerater.invoices.store.invoices import find_invoice
from onerater.invoices.store.number_series import lock_series
from onerater.invoices.store.prepaid_invoices import is_purchase_without_grant, link_invoice
from onerater.invoices.tax import Taxes
from onerater.pauses.current import refuse_while_paused
from onerater.prepaid.views import GrantView, load_grant, view_grants
from onerater.rating.periods import format_time, parse_time
from onerater.rating.prepaid import grant_id_for
from onerater.receivables.settling import in_currency, money_text
from onerater.stripe.handover.purchases import invoice_purchase_now, owe_purchase
from onerater.subscriptions.contract import Moment
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.states import ENDED_IN_STRIPE
from onerater.subscriptions.store.customers import load_customer
from onerater.subscriptions.store.subscriptions.reads import ids_of_customer, subscription_rows
from onerater.usage.store.prepaid_grants import (
    Grant,
    NewGrantRow,
    find_grant,
    grants_of,
    insert_grants,
)

_Amount = Annotated[Decimal, Field(gt=0, lt=10**12, decimal_places=6)]
_GrantId = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]


class NewGrant(Input):
    customer: Id
    amount: _Amount
    currency: Currency
    price: _Amount | None = Field(
        default=None, description="Net of tax, and invoiced at once. Without one it is a gift."
    )
    starts_at: Moment | None = Field(
        default=None, description="Now, if left out. A date is in the customer's time zone."
    )
    expires_at: Moment | None = Field(default=None, description="A date means as that day begins.")
    id: _GrantId | None = Field(default=None, description="With one, it is safe to repeat.")
    note: Text | None = Field(default=None, description="For your own records.")
    po_number: Text | None = Field(default=None, description="For an invoice of ours.")
    invoice: Text | None = Field(
        default=None, description="After a restore: the invoice that bills the price already."
    )

    @model_validator(mode="after")
    def _has_a_price_to_invoice(self) -> Self:
        if self.price is None and (self.invoice or self.po_number):
            raise ValueError("a gift has no invoice; give the price too")
        return self


def grant_credit(engine: Engine, request: NewGrant) -> GrantView:
    """Grants it. If Stripe cannot be reached, the grant awaits its invoice, and the worker."""
    with atomic(engine) as storing, storing.db.connection() as connection:
        grant_id = _store(connection, storing, request)
    if not engine.is_preview:
        with suppress(UnavailableError):
            invoice_purchase_now(engine, grant_id)
    with engine.db.connection() as connection:
        return view_grants(connection, [load_grant(connection, grant_id)], engine.now())[0]


def grants_seen(engine: Engine, customer_id: str) -> dict[str, dict[str, object]]:
    """Returns the `edits` of a form that grants credit, so that two colleagues do not both."""
    with engine.db.connection() as connection:
        return _edits(customer_id, _count_grants(connection, customer_id))


def _store(connection: Connection, engine: Engine, request: NewGrant) -> str:
    # So that of two colleagues the second sees the first one's grant.
    lock_series(connection)
    customer = load_customer(connection, request.customer)
    now, count = engine.effective_at(), _count_grants(connection, customer.id)
    grant = _new_row(request, request.id or grant_id_for(customer.id, now, count), customer, now)
    if stored := find_grant(connection, grant.id):
        _refuse_unless_repeated(stored, grant, request)
        return grant.id
    for subject, facts in _edits(customer.id, count).items():
        refuse_if_changed(engine, subject, facts)
    subscriptions = subscription_rows(connection, ids_of_customer(connection, customer.id))
    _refuse_unusable_currency(grant, subscriptions)
    insert_grants(connection, [grant])
    if request.invoice:
        link_invoice(connection, _invoice_that_bills(connection, grant, request.invoice), grant.id)
    elif grant.price:
        refuse_while_paused(connection)
        if stripe_sub_id := _billed_by_stripe(subscriptions, grant.currency):
            if request.po_number:
                raise InvalidInputError(
                    "po_number: Stripe bills this customer; set a custom field there instead."
                )
            owe_purchase(connection, engine, grant, stripe_sub_id)
        else:
            _issue_our_invoice(connection, engine, customer, grant, request.po_number)
    record_activity(
        *(connection, engine, "prepaid credit granted", f"customer:{customer.id}"),
        grant=grant.id,
        amount=money_text(grant.amount, grant.currency),
        price=grant.price,
        note=grant.note,
    )
    return grant.id


def _new_row(request: NewGrant, grant_id: str, customer: Customer, now: datetime) -> NewGrantRow:
    currency, zone = request.currency, customer.timezone
    starts_at = parse_time(request.starts_at, zone) if request.starts_at else now
    expires_at = parse_time(request.expires_at, zone) if request.expires_at else None
    if expires_at and expires_at <= starts_at:
        raise InvalidInputError(
            f"It must expire after it starts, at {format_time(starts_at)}: give a later expiry, "
            "or an earlier start."
        )
    return NewGrantRow(
        id=grant_id,
        customer=customer.id,
        currency=currency,
        kind="bought" if request.price else "given",
        amount=in_currency(request.amount, currency),
        price=in_currency(request.price, currency) if request.price else None,
        starts_at=starts_at,
        expires_at=expires_at,
        subscription=None,
        note=request.note,
        created_at=now,
    )


def _refuse_unless_repeated(stored: Grant, new: NewGrantRow, request: NewGrant) -> None:
    keys = ["customer", "currency", "amount", "price", "expires_at"]
    keys += ["starts_at"] if request.starts_at else []
    if other := [key for key in keys if getattr(stored, key) != getattr(new, key)]:
        raise RefusedError(
            f"There is a grant {new.id!r} already, with another {' and '.join(other)}. "
            f"Choose another id, or see: {command('prepaid show', new.id)}"
        )
    if stored.called_back:
        raise RefusedError(f"The grant {new.id!r} was withdrawn; choose another id.")


def _refuse_unusable_currency(grant: NewGrantRow, subscriptions: list[Subscription]) -> None:
    currencies = sorted({s.currency for s in subscriptions})
    if currencies and grant.currency not in currencies:
        raise RefusedError(
            f"{grant.customer!r} is billed in {' and '.join(currencies)}, so credit in "
            f"{grant.currency} would pay for nothing. Create the subscription in it first."
        )


def _billed_by_stripe(subscriptions: list[Subscription], currency: str) -> str | None:
    """Returns Stripe's id of the newest subscription, of the live ones first, if it has one."""
    newest = max(
        (s for s in subscriptions if s.currency == currency),
        key=lambda s: (s.status not in ENDED_IN_STRIPE, s.started_at, s.id),
        default=None,
    )
    return newest.stripe_sub_id if newest else None


def _issue_our_invoice(
    connection: Connection,
    engine: Engine,
    customer: Customer,
    grant: NewGrantRow,
    po_number: str | None,
) -> None:
    assert grant.price is not None
    book, now = load_price_book(connection), engine.now()
    wording = purchase_wording(grant.amount, grant.currency)
    line = Line("prepaid_purchase", wording, 1, grant.price, grant.price)
    tax = Taxes(connection, book, [customer.id]).at_issue(customer, now)
    draft = total_up(customer, None, grant.currency, now, [line], tax, po_number)
    refuse_if_changed(engine, "the invoice", {"tax": draft.tax, "total": draft.total})
    issue(connection, engine, book, [draft])
    link_invoice(connection, draft.id, grant.id)


def _invoice_that_bills(connection: Connection, grant: NewGrantRow, number: str) -> int:
    invoice = find_invoice(connection, number)
    if not is_purchase_without_grant(connection, invoice.id):
        raise RefusedError(f"{invoice.number} bills no prepaid credit that lacks its grant.")
    billed = (invoice.customer, invoice.currency, invoice.subtotal)
    if billed != (grant.customer, grant.currency, grant.price):
        raise RefusedError(
            f"{invoice.number} bills {invoice.customer!r} "
            f"{money_text(invoice.subtotal, invoice.currency)} before tax; give that as the price."
        )
    return invoice.id


def _count_grants(connection: Connection, customer_id: str) -> int:
    return sum(grant.kind != "recurring" for grant in grants_of(connection, customer_id))


def _edits(customer_id: str, count: int) -> dict[str, dict[str, object]]:
    return {f"the prepaid credit of customer:{customer_id}": {"number of grants": count}}
