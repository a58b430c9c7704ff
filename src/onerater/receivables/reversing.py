"""Taking a payment back off the books, with whatever its surplus has paid for since."""

from collections import defaultdict
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.days import load_days
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.errors import RefusedError
from onerater.invoices.store.invoices import replacement_of
from onerater.ledger.entries import post_entries
from onerater.ledger.open_items import open_item
from onerater.ledger.store.ledger_entries import (
    LedgerEntry,
    credit_spent,
    entries_in_force,
    last_reversals,
)
from onerater.receivables.settling import ZERO, at_most, credit_of, money_text
from onerater.receivables.store.bank_entries import mark_entry_of_payment
from onerater.receivables.store.payments import Payment

# Our credit notes that give back some of an invoice.
_CREDIT_NOTES = """
    SELECT i.customer, i.currency, i.amount_due, note.id, note.issued_at,
           (SELECT -sum(amount) FROM ledger_entries
            WHERE credit_note = note.id AND invoice IS NULL) AS in_credit
    FROM invoices i JOIN invoices note ON note.kind = 'credit_note' AND note.id = ANY(ARRAY(
        SELECT invoice FROM line_corrections WHERE corrected_invoice = i.id AND amount > 0))
    WHERE i.id = %s AND note.issuer = 'onerater' ORDER BY note.id
"""


class _CreditNote(NamedTuple):
    customer: str
    currency: str
    # Of the invoice.
    amount_due: Decimal
    id: int
    issued_at: datetime
    in_credit: Decimal | None


def take_back(
    connection: Connection, engine: Engine, payment: Payment, returned_on: date | None = None
) -> None:
    """Reverses the payment's entries: as of its own day, for a mistake with no `returned_on`."""
    rows = entries_in_force(connection, payment.id)
    if not rows:
        raise RefusedError(f"Payment {payment.id} is undone or reversed already.")
    at = rows[0].effective_at
    if returned_on and returned_on > rows[0].effective_date:
        at = load_days(connection).start_of(returned_on)
    entries = [
        LedgerEntry(
            row.customer, row.currency, row.kind, -row.amount, at, row.invoice, None, payment.id,
            reverses=row.id,
        )
        for row in rows
    ]  # fmt: skip
    surplus: dict[str, Decimal] = defaultdict(Decimal)
    for entry in entries:
        if entry.invoice is None:
            surplus[entry.customer] += entry.amount
    for customer, amount in surplus.items():
        entries += _recover_credit(connection, customer, payment.currency, amount, at)
    post_entries(connection, engine, entries)
    for invoice in sorted({entry.invoice for entry in entries if entry.invoice}):
        return_credit_notes(connection, engine, invoice, at)
    if returned_on:
        note = f"The money went back on {returned_on}."
        mark_entry_of_payment(connection, payment.id, payment.amount, "returned", note)


def restore(connection: Connection, engine: Engine, payment: Payment) -> None:
    """Undoes `take_back`, as of its day. What an invoice no longer needs becomes credit."""
    entries, rows = [], last_reversals(connection, payment.id)
    for row in (row for row in rows if row.kind != "bank_fee"):
        at, taken = row.effective_at, ZERO
        if row.invoice:
            item = open_item(connection, row.invoice)
            taken = min(row.amount, item.unpaid)
            entries += item.settle("payment", taken, at, payment=payment.id)
        elif row.kind == "refund":
            credit = credit_of(connection, row.customer, row.currency)
            at_most(-row.amount, credit, row.currency, f"left in the credit of {row.customer}")
        owner = (row.customer, row.currency)
        entries.append(LedgerEntry(*owner, row.kind, taken - row.amount, at, payment=payment.id))
    post_entries(connection, engine, entries)
    for fee in rows:
        if fee.kind == "bank_fee" and fee.invoice:
            item = open_item(connection, fee.invoice)
            amount = min(fee.amount, item.due)
            again = item.settle("bank_fee", amount, fee.effective_at, payment=payment.id)
            post_entries(connection, engine, again)
    mark_entry_of_payment(connection, payment.id, payment.amount, "matched", None)


def return_credit_notes(connection: Connection, engine: Engine, invoice: int, at: datetime) -> None:
    """Puts back on a reopened invoice the credit notes that became credit because it was paid."""
    post_entries(connection, engine, _credit_notes_to_return(connection, invoice, at))


def _recover_credit(
    connection: Connection, customer: str, currency: str, needed: Decimal, at: datetime
) -> list[LedgerEntry]:
    """Reopens the invoices that spent the credit, the latest first."""
    missing, entries = needed - credit_of(connection, customer, currency), []
    if missing <= 0:
        return []
    for spent in credit_spent(connection, customer, currency):
        amount = min(missing, spent.amount)
        missing -= amount
        back = LedgerEntry(customer, currency, "credit_applied", -amount, max(at, spent.last_at))
        entries += [back, back._replace(amount=amount, invoice=spent.invoice)]
    if missing:
        raise RefusedError(
            f"{money_text(missing, currency)} of this payment was refunded to {customer}. "
            "Undo that refund first or, if the money is gone, invoice them for it."
        )
    return [entry for entry in entries if entry.amount]


def _credit_notes_to_return(
    connection: Connection, invoice: int, at: datetime
) -> list[LedgerEntry]:
    notes = fetch_all(connection, _CreditNote, _CREDIT_NOTES, [invoice])
    if not notes:
        return []
    owner, entries = (notes[0].customer, notes[0].currency), []
    room = min(notes[0].amount_due, sum((note.in_credit or ZERO for note in notes), ZERO))
    if replacement_of(connection, invoice):
        # What was paid has gone on to its replacement, and is due there.
        entries += _recover_credit(connection, *owner, room, at)
    else:
        room = min(room, credit_of(connection, *owner))
    for note in notes:
        amount = min(room, note.in_credit or ZERO)
        room -= amount
        out = LedgerEntry(*owner, "credit_note", amount, max(at, note.issued_at), None, note.id)
        entries += [out, out._replace(amount=-amount, invoice=invoice)]
    return entries
