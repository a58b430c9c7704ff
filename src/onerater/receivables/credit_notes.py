"""Credit notes against an invoice of ours: whole, by line or by amount."""

from decimal import Decimal
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from onerater.catalog.pricebook import load_price_book
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input, Text
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import NotFoundError, RefusedError
from onerater.invoices.issuing import issue
from onerater.invoices.lines import Line
from onerater.invoices.store.invoices import replacement_of
from onerater.invoices.store.number_series import lock_series
from onerater.invoices.views import Amounts, InvoiceView, view_invoices
from onerater.ledger.open_items import open_item
from onerater.pauses.current import refuse_while_paused
from onerater.rating.money import format_money, places
from onerater.receivables.creditable import Creditable
from onerater.receivables.purchases import refuse_refunding_drawn_credit
from onerater.receivables.settling import Amount, at_most, in_currency, money_text, our_invoice
from onerater.subscriptions.store.subscriptions.locks import lock_row
from onerater.usage.store.prepaid_grants import lock_grant_billed_on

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


class _Effect(BaseModel):
    invoice_due_after: str
    to_customer_credit: str = Field(description="The part that was paid already.")


class IssuedCreditNote(InvoiceView, _Effect):
    pass


class CreditNotePreview(Amounts, _Effect):
    credits: str


class CreditableLine(BaseModel):
    position: int
    description: str
    amount: str
    creditable: str = Field(description="Left to give back, net of tax, if it alone is credited.")


def creditable_lines(engine: Engine, number: str) -> list[CreditableLine]:
    with engine.db.connection() as connection:
        invoice = our_invoice(connection, number, _IN_STRIPE)
        creditable, [view] = (
            Creditable(connection, invoice),
            view_invoices(connection, [invoice.id]),
        )
    return [
        CreditableLine(
            position=line.position,
            description=line.description,
            amount=line.amount,
            creditable=format_money(creditable.left_on(line.position), invoice.currency),
        )
        for line in view.lines
    ]


def left_to_give_back(engine: Engine, number: str) -> dict[str, str]:
    """Returns what a form that credits or reissues the invoice relies on."""
    with engine.db.connection() as connection:
        return _left(Creditable(connection, our_invoice(connection, number, _IN_STRIPE)))


def issue_credit_note(engine: Engine, number: str, request: NewCreditNote) -> IssuedCreditNote:
    """Issues a credit note, which reduces what is due. The rest becomes the customer's credit."""
    with engine.db.transaction() as connection:
        refuse_while_paused(connection)
        return _credit(connection, engine, number, request)


def as_preview(note: IssuedCreditNote) -> CreditNotePreview:
    """Shows it without its number, which a preview does not draw."""
    return CreditNotePreview(**dict(note))


def _credit(
    connection: Connection, engine: Engine, number: str, request: NewCreditNote
) -> IssuedCreditNote:
    creditable = lock_for_credit(connection, engine, number, _IN_STRIPE)
    invoice, before = creditable.invoice, open_item(connection, creditable.invoice.id)
    draft = creditable.draft(_lines(creditable, request), engine.now(), request.reason)
    issue(connection, engine, load_price_book(connection), [draft])
    refuse_refunding_drawn_credit(connection, invoice)
    subject, after = f"invoice:{invoice.number}", open_item(connection, invoice.id)
    record_activity(
        connection, engine, "invoice credited", subject, number=draft.number, total=draft.total
    )
    to_credit = -draft.total - (before.unpaid - after.unpaid)
    return IssuedCreditNote(
        **dict(view_invoices(connection, [draft.id])[0]),
        invoice_due_after=format_money(after.due, invoice.currency),
        to_customer_credit=format_money(to_credit, invoice.currency),
    )


def lock_for_credit(
    connection: Connection, engine: Engine, number: str, in_stripe: str
) -> Creditable:
    """Locks an invoice of ours for crediting. `in_stripe` says what to do if it is Stripe's."""
    invoice = our_invoice(connection, number, in_stripe)
    # No rater may give the same usage or seats back while we do.
    lock_row(connection, invoice.subscription)
    lock_grant_billed_on(connection, invoice.id)
    lock_series(connection)
    creditable = Creditable(connection, invoice)
    if not creditable.left and (new := replacement_of(connection, invoice.id)):
        raise RefusedError(f"{invoice.number} was replaced by {new.number}; name that invoice.")
    refuse_if_changed(engine, f"invoice:{invoice.number}", _left(creditable))
    return creditable


def _left(creditable: Creditable) -> dict[str, str]:
    return {"left to give back": money_text(creditable.left, creditable.invoice.currency)}


def _lines(creditable: Creditable, request: NewCreditNote) -> list[Line]:
    if request.lines:
        return [_chosen_line(creditable, choice) for choice in request.lines]
    invoice, amount = creditable.invoice, request.amount
    if amount and request.includes_tax:
        amount = _net_of(creditable, in_currency(amount, invoice.currency))
    what = f"left to credit, before tax, on {invoice.number}"
    net = at_most(amount, creditable.left, invoice.currency, what)
    # Cancelling all of an invoice cancels the corrections that it carries too.
    if amount is None and (undone := creditable.undone_corrections()):
        return creditable.credit_all_charges() + undone
    return [creditable.credit(line, share) for line, share in creditable.shares_of(net)]


def _chosen_line(creditable: Creditable, choice: LineCredit) -> Line:
    invoice = creditable.invoice
    if choice.position > invoice.line_count:
        raise NotFoundError(f"{invoice.number} has no line {choice.position}.")
    what = f"left to credit, before tax, on line {choice.position} of {invoice.number}"
    share = at_most(choice.amount, creditable.left_on(choice.position), invoice.currency, what)
    return creditable.credit(creditable.lines[choice.position], share)


def _net_of(creditable: Creditable, gross: Decimal) -> Decimal:
    """Finds the net amount that comes to `gross`, by bisection: tax never falls as it grows."""
    currency = creditable.invoice.currency
    step = Decimal(1).scaleb(-places(currency))

    def with_tax(steps: int) -> Decimal:
        return creditable.with_tax(creditable.shares_of(steps * step))

    low, high = 1, int(creditable.left / step)
    at_most(gross, with_tax(high), currency, f"left to credit on {creditable.invoice.number}")
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if with_tax(middle) < gross else (low, middle)
    if with_tax(low) != gross:
        totals = (with_tax(max(low - 1, 1)), with_tax(low))
        nearest = min(totals, key=lambda total: abs(total - gross))
        raise RefusedError(
            f"No net amount comes to {money_text(gross, currency)} with this invoice's tax; "
            f"the nearest is {money_text(nearest, currency)}."
        )
    return low * step
