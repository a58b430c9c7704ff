"""Credit notes against an invoice of ours: whole, by line or by amount."""

from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, Field, model_validator

from onerater.activity import record_activity
from onerater.catalog.pricebook import load_price_book
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.errors import NotFoundError, RefusedError
from onerater.inputs import Input, Text
from onerater.invoicing.drafts import Draft, Line, LineKey
from onerater.invoicing.issuing import issue
from onerater.invoicing.numbering import lock_series
from onerater.invoicing.tax import Tax
from onerater.invoicing.views import Amounts, InvoiceView, line_view, view_invoices
from onerater.rating.money import format_money, percent_of, places, round_money
from onerater.receivables.creditable import Creditable
from onerater.receivables.ledger import LedgerEntry, post_entries
from onerater.receivables.settling import (
    ZERO,
    Amount,
    at_most,
    in_currency,
    money_text,
    open_item,
    our_invoice,
)
from onerater.restores import refuse_until_confirmed
from onerater.subscriptions.customers import load_customer

_IN_STRIPE = "issue the credit note"


class LineCredit(Input):
    position: Annotated[int, Field(ge=1)]
    amount: Amount | None = Field(
        default=None, description="Net of tax; by default all that is left."
    )


class NewCreditNote(Input):
    """With neither `lines` nor `amount`, all that is left of the invoice is credited."""

    lines: Annotated[list[LineCredit], Field(max_length=1000)] = Field(default=[])
    amount: Amount | None = Field(default=None, description="Taken from the lines in their order.")
    includes_tax: bool = Field(default=False, description="Whether `amount` is gross.")
    reason: Text | None = Field(default=None, description="Printed on the credit note.")

    @model_validator(mode="after")
    def _is_one_way(self) -> Self:
        if self.lines and self.amount:
            raise ValueError("give lines or amount, not both")
        if self.includes_tax and not self.amount:
            raise ValueError("includes_tax goes with amount; lines are credited net of tax")
        return self


class CreditNotePreview(Amounts):
    credits: str
    invoice_due_after: str
    to_customer_credit: str = Field(description="The part that was paid already.")


class CreditableLine(BaseModel):
    position: int
    description: str
    amount: str
    creditable: str


class _Credited(NamedTuple):
    subtotal: Decimal
    tax: Decimal


def creditable_lines(engine: Engine, number: str) -> list[CreditableLine]:
    """The most that each line could be credited with, if it alone were."""
    with engine.db.connection() as connection:
        invoice = our_invoice(connection, number, _IN_STRIPE)
        creditable = Creditable(connection, invoice)
    return [
        CreditableLine(
            position=line.position,
            description=line.description,
            amount=format_money(line.amount, invoice.currency),
            creditable=format_money(creditable.left_on(line), invoice.currency),
        )
        for line in creditable.lines.values()
    ]


def preview_credit_note(engine: Engine, number: str, request: NewCreditNote) -> CreditNotePreview:
    with engine.db.connection() as connection:
        invoice = our_invoice(connection, number, _IN_STRIPE)
        draft = _draft(connection, invoice, request, engine.now())
        item = open_item(connection, invoice.id)
    currency = invoice.currency
    return CreditNotePreview(
        kind="credit_note",
        customer=invoice.customer,
        customer_name=draft.customer.name or invoice.customer,
        subscription=invoice.subscription,
        currency=currency,
        subtotal=format_money(draft.subtotal, currency),
        tax=format_money(draft.tax, currency),
        total=format_money(draft.total, currency),
        amount_due=format_money(ZERO, currency),
        lines=[line_view(line, n, "onerater", currency) for n, line in enumerate(draft.lines, 1)],
        credits=invoice.number,
        invoice_due_after=format_money(max(item.due + draft.total, ZERO), currency),
        to_customer_credit=format_money(max(-draft.total - item.unpaid, ZERO), currency),
    )


def issue_credit_note(engine: Engine, number: str, request: NewCreditNote) -> InvoiceView:
    """It reduces what is due first; the rest becomes the customer's credit."""
    with engine.db.transaction() as connection:
        refuse_until_confirmed(connection)
        return credit_invoice(connection, engine, number, request)


def credit_invoice(
    connection: Connection, engine: Engine, number: str, request: NewCreditNote
) -> InvoiceView:
    invoice = our_invoice(connection, number, _IN_STRIPE)
    # No rater may give the same usage or seats back while we do.
    connection.execute(
        "SELECT FROM subscriptions WHERE id = %s FOR NO KEY UPDATE", [invoice.subscription]
    )
    lock_series(connection)
    draft = _draft(connection, invoice, request, engine.now())
    issue(connection, engine, load_price_book(connection), [draft])
    item, now = open_item(connection, invoice.id), engine.now()
    taken = min(-draft.total, item.unpaid)
    rest = LedgerEntry(
        item.customer, item.currency, "credit_note", draft.total + taken, now, None, draft.id
    )
    entries = item.settle("credit_note", taken, now, credit_note=draft.id)
    post_entries(connection, engine, [*entries, rest])
    subject = f"invoice:{invoice.number}"
    record_activity(
        connection, engine, "invoice credited", subject, number=draft.number, total=draft.total
    )
    return view_invoices(connection, [draft.id])[0]


def _draft(connection: Connection, invoice: Any, request: NewCreditNote, now: datetime) -> Draft:
    [row] = connection.execute(
        "SELECT coalesce(-sum(subtotal), 0) AS subtotal, coalesce(-sum(tax), 0) AS tax"
        " FROM invoices WHERE credits = %s",
        [invoice.id],
    )
    before = _Credited(*row)
    amount = request.amount
    if amount and request.includes_tax:
        amount = _net_of(invoice, before, in_currency(amount, invoice.currency))
    lines = _lines(Creditable(connection, invoice), invoice, request.lines, amount)
    subtotal = sum((line.amount for line in lines), ZERO)
    return Draft(
        # The buyer as on the invoice, since the tax that is given back depends on them.
        load_customer(connection, invoice.customer).model_copy(update=invoice.buyer),
        invoice.subscription,
        invoice.currency,
        now,
        lines,
        _tax_rule(invoice),
        subtotal,
        ZERO - _tax_on(invoice, before, -subtotal),
        invoice.po_number,
        request.reason,
        credits=invoice.id,
    )


def _lines(
    creditable: Creditable, invoice: Any, chosen: list[LineCredit], amount: Decimal | None
) -> list[Line]:
    currency, left = invoice.currency, "left to credit, before tax, on"
    taken: list[tuple[Any, Decimal]] = []
    for choice in chosen:
        if (line := creditable.lines.get(choice.position)) is None:
            raise NotFoundError(f"{invoice.number} has no line {choice.position}.")
        what = f"{left} line {line.position} of {invoice.number}"
        share = at_most(choice.amount, creditable.left_on(line), currency, what)
        taken.append((line, creditable.take(line, share)))
    if not chosen:
        wanted = invoice.subtotal if amount is None else amount
        for line in creditable.in_order_for(wanted):
            if share := min(wanted, creditable.left_on(line)):
                taken.append((line, creditable.take(line, share)))
                wanted -= share
        taken.sort(key=lambda pair: pair[0].position)
        found = sum((share for _, share in taken), ZERO)
        at_most(amount, found, currency, f"{left} {invoice.number}")
    return [_credit_line(line, round_money(share, currency)) for line, share in taken]


def _credit_line(line: Any, amount: Decimal) -> Line:
    return Line(
        "adjustment",
        line.description,
        -1,
        -amount,
        amount,
        line.period_start,
        line.period_end,
        line.meter,
        adjusts=LineKey(line.invoice, line.position),
    )


def _tax_rule(invoice: Any) -> Tax:
    """An imported invoice may give its tax without the rate."""
    percent = invoice.tax_percent
    if percent is None:
        percent = round(100 * invoice.tax / invoice.subtotal, 2) if invoice.subtotal else ZERO
    return Tax(invoice.tax_category or "standard", percent, invoice.tax_exemption_reason)


def _tax_on(invoice: Any, before: _Credited, net: Decimal) -> Decimal:
    """Cumulative, so that credits in parts give back exactly the tax that was charged."""
    credited = before.subtotal + net
    tax: Decimal = invoice.tax
    if credited != invoice.subtotal:
        tax = min(tax, percent_of(credited, _tax_rule(invoice).percent, invoice.currency))
    return tax - before.tax


def _net_of(invoice: Any, before: _Credited, gross: Decimal) -> Decimal:
    currency = invoice.currency
    left = invoice.total - before.subtotal - before.tax
    at_most(gross, left, currency, f"left to credit on {invoice.number}")
    rate = Fraction(_tax_rule(invoice).percent) / 100
    estimate = round_money(Fraction(gross) / (1 + rate), currency)
    step = Decimal(1).scaleb(-places(currency))
    nets = [net for net in (estimate, estimate - step, estimate + step) if net > 0]
    totals = {net + _tax_on(invoice, before, net): net for net in nets}
    if gross not in totals:
        nearest = min(totals, key=lambda total: abs(total - gross))
        raise RefusedError(
            f"No net amount comes to {money_text(gross, currency)} with this invoice's tax; "
            f"the nearest is {money_text(nearest, currency)}."
        )
    return totals[gross]
