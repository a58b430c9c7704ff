"""Taking a payment back off the books, with whatever its surplus has paid for since."""

from collections import defaultdict
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from onerater.catalog.days import load_days
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import RefusedError
from onerater.invoices.store.invoices import replacement_of
from onerater.ledger.entries import post_entries
from onerater.ledger.open_items import open_item
from onerater.ledger.store.ledger_entries import IN_FORCE, LedgerEntry
from onerater.receivables.settling import ZERO, at_most, credit_of, money_text
from onerater.receivables.store.payments import Payment


def take_back(
    connection: Connection, engine: Engine, payment: Payment, returned_on: date | None = None
) -> None:
    """Without `returned_on` it was a mistake, and is undone as of its own day."""
    rows = connection.execute(
        f"SELECT * FROM ledger_entries e WHERE payment = %s AND {IN_FORCE} ORDER BY id",
        [payment.id],
    ).fetchall()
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
        post_entries(connection, engine, _return_credit_notes(connection, invoice, at))
    if returned_on:
        _mark_entry(connection, payment, "returned", f"The money went back on {returned_on}.")


def restore(connection: Connection, engine: Engine, payment: Payment) -> None:
    """Undoes `take_back`, as of its day. What an invoice no longer needs becomes credit."""
    rows = connection.execute(
        """
        SELECT * FROM ledger_entries WHERE payment = %(id)s AND kind <> 'write_off' AND id > (
            SELECT max(id) FROM ledger_entries WHERE payment = %(id)s AND reverses IS NULL)
        ORDER BY id
        """,
        {"id": payment.id},
    ).fetchall()
    entries = []
    for row in rows:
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
    _mark_entry(connection, payment, "matched", None)


def _mark_entry(connection: Connection, payment: Payment, state: str, note: str | None) -> None:
    """The bank entry that shows the payment, if one does."""
    connection.execute(
        "UPDATE bank_entries SET state = %s, note = %s"
        " WHERE payment = %s AND sign(amount) = sign(%s)",
        [state, note, payment.id, payment.amount],
    )


def _recover_credit(
    connection: Connection, customer: str, currency: str, needed: Decimal, at: datetime
) -> list[LedgerEntry]:
    """Reopens the invoices that spent the credit, the latest first."""
    missing, entries = needed - credit_of(connection, customer, currency), []
    if missing <= 0:
        return []
    for spent in connection.execute(
        """
        SELECT invoice, -sum(amount) AS amount, max(effective_at) AS at FROM ledger_entries
        WHERE customer = %s AND currency = %s AND holder = 'onerater' AND kind = 'credit_applied'
          AND invoice IS NOT NULL
        GROUP BY invoice HAVING sum(amount) < 0 ORDER BY max(id) FILTER (WHERE amount < 0) DESC
        """,
        [customer, currency],
    ):
        amount = min(missing, spent.amount)
        missing -= amount
        back = LedgerEntry(customer, currency, "credit_applied", -amount, max(at, spent.at))
        entries += [back, back._replace(amount=amount, invoice=spent.invoice)]
    if missing:
        raise RefusedError(
            f"{money_text(missing, currency)} of this payment was refunded to {customer}. "
            "Undo that refund first or, if the money is gone, invoice them for it."
        )
    return [entry for entry in entries if entry.amount]


def _return_credit_notes(connection: Connection, invoice: int, at: datetime) -> list[LedgerEntry]:
    """A credit note became credit only because its invoice was paid, and now it is not."""
    notes: list[Any] = connection.execute(
        """
        SELECT i.customer, i.currency, i.amount_due, note.id, note.issued_at,
               (SELECT -sum(amount) FROM ledger_entries
                WHERE credit_note = note.id AND invoice IS NULL) AS in_credit
        FROM invoices i JOIN invoices note ON note.kind = 'credit_note' AND note.id = ANY(ARRAY(
            SELECT invoice FROM line_corrections WHERE corrected_invoice = i.id AND amount > 0))
        WHERE i.id = %s AND note.issuer = 'onerater' ORDER BY note.id
        """,
        [invoice],
    ).fetchall()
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
