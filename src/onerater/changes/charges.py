"""One-off charges: on a subscription's next invoice, or on an invoice of their own."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, NamedTuple

from pydantic import Field

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.changes.applying import apply_change
from onerater.changes.outcome import Outcome
from onerater.changes.terms import invoice_at_once
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_one
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input, Text
from onerater.core.unchanged import refuse_if_changed
from onerater.invoices.drafts import Draft, total_up
from onerater.invoices.issuing import issue
from onerater.invoices.lines import charge_line
from onerater.invoices.store.number_series import lock_series
from onerater.invoices.tax import Taxes
from onerater.invoices.views import InvoiceView, view_invoices
from onerater.pauses.current import refuse_while_paused
from onerater.receivables.credited_in_full import refuse_billing_again_by_hand
from onerater.subscriptions.calendar import INSTANT, usage_period_at
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.charges import insert_charge
from onerater.subscriptions.store.customers import load_customer

_Positive = Annotated[Decimal, Field(gt=0, lt=10**9, decimal_places=6)]

_LATEST_ONE_OFFS = """
    SELECT (SELECT format('%%s for %%s %%s', number, total, currency) FROM invoices
            WHERE customer = %(customer)s AND subscription IS NULL AND kind = 'invoice'
              AND issuer = 'onerater' ORDER BY id DESC LIMIT 1) AS invoice,
           (SELECT format('%%s, %%s × %%s (no. %%s)', c.description, c.quantity, c.unit_price, c.id)
            FROM charges c JOIN subscriptions s ON s.id = c.subscription
            WHERE s.customer = %(customer)s ORDER BY c.id DESC LIMIT 1) AS charge
"""


class _OneOffs(NamedTuple):
    invoice: str | None
    charge: str | None


class Charge(Input):
    description: Text
    unit_price: _Positive = Field(description="Net of tax.")
    quantity: _Positive = Decimal(1)


class SubscriptionCharge(Charge):
    invoice_now: bool = Field(default=False, description="Do not wait for the next invoice.")


class OneOffInvoice(Input):
    customer: Id
    currency: Annotated[str, Field(pattern="^[A-Za-z]{3}$")]
    lines: Annotated[list[Charge], Field(min_length=1, max_length=1_000)]
    po_number: Text | None = None
    note: Text | None = None
    separate: bool = Field(
        default=False, description="It is not the credited invoice that has the same amount."
    )


def add_charge(engine: Engine, subscription_id: str, charge: SubscriptionCharge) -> Outcome:
    def change(
        connection: Connection, subscription: Subscription, book: PriceBook, now: datetime
    ) -> datetime:
        _refuse_after_newer_one_off(connection, engine, subscription.customer)
        insert_charge(
            connection, subscription.id, charge.description, charge.quantity, charge.unit_price, now
        )
        subject = f"subscription:{subscription.id}"
        record_activity(connection, engine, "charge added", subject, **dict(charge))
        if charge.invoice_now:
            return invoice_at_once(connection, subscription, now)
        return usage_period_at(subscription, book, now - INSTANT).end

    return apply_change(engine, subscription_id, change)


def issue_one_off_invoice(engine: Engine, request: OneOffInvoice) -> InvoiceView:
    with engine.db.transaction() as connection:
        refuse_while_paused(connection)
        # So that of two colleagues the second sees the first one's invoice.
        lock_series(connection)
        _refuse_after_newer_one_off(connection, engine, request.customer)
        book = load_price_book(connection)
        draft = _one_off_draft(connection, book, request, engine.now())
        if not request.separate:
            refuse_billing_again_by_hand(connection, draft, engine.now())
        amounts = {"customer": request.customer, "tax": draft.tax, "total": draft.total}
        refuse_if_changed(engine, "the invoice", amounts)
        issue(connection, engine, book, [draft])
        record_activity(connection, engine, "one-off invoice issued", f"invoice:{draft.number}")
        return view_invoices(connection, [draft.id])[0]


def one_offs_seen(engine: Engine, customer_id: str) -> dict[str, dict[str, object]]:
    """Returns the `edits` of a form that bills a one-off, so that it is not billed twice."""
    with engine.db.connection() as connection:
        return _latest_one_offs(connection, customer_id)


def _refuse_after_newer_one_off(connection: Connection, engine: Engine, customer_id: str) -> None:
    if engine.seen:
        for subject, latest in _latest_one_offs(connection, customer_id).items():
            refuse_if_changed(engine, subject, latest)


def _latest_one_offs(connection: Connection, customer_id: str) -> dict[str, dict[str, object]]:
    invoice, charge = fetch_one(connection, _OneOffs, _LATEST_ONE_OFFS, {"customer": customer_id})
    latest: dict[str, object] = {"the latest one-off invoice": invoice, "the latest charge": charge}
    return {f"the billing of customer:{customer_id}": latest}


def _one_off_draft(
    connection: Connection, book: PriceBook, request: OneOffInvoice, now: datetime
) -> Draft:
    customer, currency = load_customer(connection, request.customer), request.currency.upper()
    lines = [
        charge_line(charge.description, charge.quantity, charge.unit_price, currency)
        for charge in request.lines
    ]
    tax = Taxes(connection, book, [customer.id]).at_issue(customer, now)
    draft = total_up(customer, None, currency, now, lines, tax, request.po_number)
    draft.note = request.note
    return draft
