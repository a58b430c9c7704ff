"""Cancelling an invoice and replacing it, with the customer's details and tax as they are now."""

from dataclasses import replace
from datetime import datetime
from decimal import Decimal

from pydantic import BaseModel, Field

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input, Text
from onerater.errors import RefusedError
from onerater.invoices.drafts import Draft, total_up
from onerater.invoices.issuing import issue
from onerater.invoices.lines import Correction, Line, LineKey, tax_of
from onerater.invoices.store.invoice_lines import StoredLine
from onerater.invoices.store.invoices import Invoice, replacement_of
from onerater.invoices.tax import Taxes
from onerater.invoices.views import Amounts, InvoiceView, view_invoices
from onerater.languages.phrases import Phrase
from onerater.ledger.entries import post_entries
from onerater.ledger.open_items import open_item
from onerater.ledger.store.ledger_entries import LedgerEntry
from onerater.pauses.current import refuse_while_paused
from onerater.rating.money import round_money
from onerater.receivables.credit_notes import lock_for_credit
from onerater.receivables.creditable import Creditable
from onerater.receivables.credited_in_full import cancelling_note
from onerater.subscriptions.store.customers import load_customer
from onerater.subscriptions.store.subscriptions.reads import subscription_rows, subscription_zone
from onerater.usage.store.events.quantities import QUANTITY_PLACES


class Reissue(Input):
    reason: Text | None = Field(default=None, description="Printed on the credit note.")
    po_number: Text | None = Field(default=None, description="For the replacement.")


class Reissued(BaseModel):
    replaces: str
    credit_note: InvoiceView
    invoice: InvoiceView = Field(description="What was paid is applied to it as credit.")


class ReissuePreview(BaseModel):
    replaces: str
    credit_note: Amounts
    invoice: Amounts


def unnumbered(reissued: Reissued) -> ReissuePreview:
    """Shows both documents without their numbers, which a preview does not draw."""
    note, invoice = (Amounts(**dict(each)) for each in (reissued.credit_note, reissued.invoice))
    return ReissuePreview(replaces=reissued.replaces, credit_note=note, invoice=invoice)


def reissue_invoice(engine: Engine, number: str, request: Reissue) -> Reissued:
    """Credits all that is left of the invoice, and bills the same again on a new one.

    If a person has credited it in full already, that credit note is the one that cancels it.
    """
    with engine.db.transaction() as connection:
        refuse_while_paused(connection)
        old = lock_for_credit(connection, engine, number, "revise it")
        if old.invoice.series is None:
            raise RefusedError(
                f"{old.invoice.number} was imported, so only its totals are here. Credit it, and "
                "issue a one-off invoice in its place."
            )
        book, written_off = (
            load_price_book(connection),
            open_item(connection, old.document.id).written_off,
        )
        note: Draft | Invoice
        if old.left:
            note, new = _drafts(connection, book, old, request, engine.now())
            issue(connection, engine, book, [note, new])
        else:
            note = cancelling_note(connection, old.invoice)
            lines = _lines(connection, book, old, old.credits_on(note.id), engine.now())
            new = _replacement(connection, old, lines, request, engine.now())
            issue(connection, engine, book, [new])
        _write_off_again(connection, engine, new, written_off)
        numbers = {"cancelled": old.invoice.number, "credit_note": note.number}
        for each in (old.invoice.number, new.number):
            record_activity(
                connection,
                engine,
                "invoice reissued",
                f"invoice:{each}",
                **numbers,
                replacement=new.number,
                reason=request.reason,
            )
        credit_note, invoice = view_invoices(connection, [note.id, new.id])
    return Reissued(replaces=old.invoice.number, credit_note=credit_note, invoice=invoice)


def _drafts(
    connection: Connection, book: PriceBook, old: Creditable, request: Reissue, now: datetime
) -> tuple[Draft, Draft]:
    invoice = old.invoice
    if replacement := replacement_of(connection, invoice.id):
        raise RefusedError(f"{invoice.number} was replaced by {replacement.number}; reissue that.")
    undone, (credits, reductions) = old.undone_corrections(), old.cancel_with_reductions()
    lines = _lines(connection, book, old, credits, now)
    billed_again = {
        credit.corrects[0].of: line for credit, line in zip(credits, lines, strict=True)
    }
    lines += [_taken_off_again(each, billed_again) for each in reductions]
    credits += reductions
    # A correction of an earlier invoice keeps its tax. Where it cannot move, it stays in force.
    carried = [_corrected_again(line) for line in undone]
    if not _mixes_with_out_of_scope(lines + carried) and _outweighs(lines, carried):
        credits, lines = credits + undone, lines + carried
    note = old.draft(credits, now, request.reason or Phrase("page.replaced"))
    return note, _replacement(connection, old, lines, request, now)


def _lines(
    connection: Connection, book: PriceBook, old: Creditable, credits: list[Line], now: datetime
) -> list[Line]:
    """Charges again what the credits cancel, at the customer's present tax."""
    invoice, customer = old.invoice, load_customer(connection, old.invoice.customer)
    zone = subscription_zone(connection, invoice.subscription) or "UTC"
    taxes, lines = Taxes(connection, book, [customer.id]), []
    for credit in credits:
        line = _billed_again(
            credit, old.lines[credit.corrects[0].of.position].stored, invoice.currency
        )
        line.tax = tax_of(line, taxes, customer, zone, now, is_reissue=True)
        lines.append(line)
    if _mixes_with_out_of_scope(lines):
        raise RefusedError(
            f"Only some lines of {invoice.number} would be out of scope, and those cannot share an "
            "invoice with others. Give the customer a tax category of their own first."
        )
    return lines


def _replacement(
    connection: Connection, old: Creditable, lines: list[Line], request: Reissue, now: datetime
) -> Draft:
    invoice, customer = old.invoice, load_customer(connection, old.invoice.customer)
    po_number = request.po_number or _present_po_number(connection, invoice)
    new = total_up(customer, invoice.subscription, invoice.currency, now, lines, None, po_number)
    new.note, new.replaces = invoice.note, old.document
    return new


def _present_po_number(connection: Connection, invoice: Invoice) -> str | None:
    found = subscription_rows(connection, [invoice.subscription]) if invoice.subscription else []
    return found[0].po_number if found else invoice.po_number


def _billed_again(credit: Line, row: StoredLine, currency: str) -> Line:
    """Bills what is left of a line, at its unit price if some quantity comes to that amount."""
    amount, quantity, price = -credit.amount, row.quantity, row.unit_price
    if amount != row.amount:
        if price and row.meter:
            quantity = round(amount / price, QUANTITY_PLACES)
        if not (price and row.meter) or round_money(quantity * price, currency) != amount:
            quantity, price = Decimal(1), amount
    line = _opposite(credit)
    line.quantity, line.unit_price = quantity, price
    return line


def _taken_off_again(cancelled: Line, billed_again: dict[LineKey, Line]) -> Line:
    line, [first, *_] = _opposite(cancelled), cancelled.corrects
    line.tax = billed_again[first.of].tax
    line.corrects = tuple(Correction(billed_again[c.of].key, -c.amount) for c in cancelled.corrects)
    return line


def _corrected_again(undone: Line) -> Line:
    line = _opposite(undone)
    line.corrects = tuple(c._replace(amount=-c.amount, tax=-c.tax) for c in undone.corrects)
    return line


def _opposite(credit: Line) -> Line:
    line = replace(credit, type="reissued", key=LineKey(), corrects=())
    line.quantity, line.amount = -credit.quantity, -credit.amount
    return line


def _mixes_with_out_of_scope(lines: list[Line]) -> bool:
    return len({line.tax and line.tax.category == "out_of_scope" for line in lines}) > 1


def _outweighs(charges: list[Line], corrections: list[Line]) -> bool:
    """Tells whether the two together still make an invoice, at the charges' new tax."""
    return sum(x.amount * (100 + x.tax.percent) for x in charges + corrections if x.tax) > 0


def _write_off_again(connection: Connection, engine: Engine, new: Draft, amount: Decimal) -> None:
    """Carries a write-off over to the replacement, since the credit note has undone it."""
    item = open_item(connection, new.id)
    entry = LedgerEntry(
        item.customer, item.currency, "write_off", -min(amount, item.due), engine.now(), item.id
    )
    post_entries(connection, engine, [entry])
