"""The ledger_entries table. The schema moves `amount_due` and customers' credit to match it."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import dropwhile
from typing import Literal, NamedTuple

from onerater.core.db.bulk import copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_value, find_value
from onerater.rating.raters import Rater

EntryKind = Literal["payment", "credit_note", "write_off", "refund", "credit_applied", "bank_fee"]

# The note on credit that was spent as its invoice was issued, and so is printed on it.
APPLIED_AT_ISSUE = "applied at issue"

# True of `ledger_entries e` that are still in force.
IN_FORCE = """
    e.reverses IS NULL AND NOT EXISTS (SELECT FROM ledger_entries r WHERE r.reverses = e.id)
"""
# How much of `invoices i` is written off.
WRITTEN_OFF = """
    (SELECT coalesce(-sum(amount), 0) FROM ledger_entries
     WHERE invoice = i.id AND kind = 'write_off')
"""


class LedgerEntry(NamedTuple):
    """A positive amount means the customer owes more. Without an invoice it moves their credit."""

    customer: str
    currency: str
    kind: EntryKind
    amount: Decimal
    effective_at: datetime
    invoice: int | None = None
    credit_note: int | None = None
    payment: int | None = None
    reverses: int | None = None
    note: str | None = None
    holder: Rater = "onerater"


class PaymentEntry(NamedTuple):
    """A stored entry that belongs to a payment."""

    id: int
    customer: str
    currency: str
    kind: EntryKind
    amount: Decimal
    effective_at: datetime
    effective_date: date
    invoice: int | None


class PaidOnInvoice(NamedTuple):
    """What a payment, or a bank fee on it, takes off an invoice."""

    id: int
    payment: int
    amount: Decimal
    at: datetime


class CreditSpent(NamedTuple):
    invoice: int
    amount: Decimal
    last_at: datetime


class Posted(NamedTuple):
    kind: EntryKind
    is_on_invoice: bool
    credit_note: int | None
    amount: Decimal


class _Booked(NamedTuple):
    effective_at: datetime
    effective_date: date


_NEW_COLUMNS = ", ".join((*LedgerEntry._fields, "effective_date", "recorded_at", "actor"))
_OF_PAYMENT = (
    f"SELECT {', '.join(PaymentEntry._fields)} FROM ledger_entries e WHERE payment = %(id)s"
)


def append_entries(
    connection: Connection,
    entries: Sequence[LedgerEntry],
    days: Mapping[datetime, date],
    now: datetime,
    actor: str,
) -> None:
    """Stores the entries. `days` gives the seller's day for each one's `effective_at`."""
    rows = [(*entry, days[entry.effective_at], now, actor) for entry in entries]
    copy_rows(connection, "ledger_entries", _NEW_COLUMNS, rows)


def posted_for_invoice(
    connection: Connection, invoice_id: int, customer: str, credit_notes: list[int]
) -> list[Posted]:
    """Returns the invoice's entries, and those of its credit notes in the customer's credit."""
    query = """
        SELECT kind, true AS is_on_invoice, credit_note, amount FROM ledger_entries
        WHERE invoice = %(invoice)s
        UNION ALL
        SELECT kind, false, credit_note, amount FROM ledger_entries
        WHERE %(has_notes)s AND customer = %(customer)s AND invoice IS NULL
          AND credit_note = ANY(%(notes)s::bigint[])
    """
    notes = {"has_notes": bool(credit_notes), "notes": credit_notes}
    return fetch_all(
        connection, Posted, query, {"invoice": invoice_id, "customer": customer, **notes}
    )


def days_booked(connection: Connection, payment_ids: Iterable[int]) -> dict[datetime, date]:
    """Returns the day on which these payments' entries were booked, by their times."""
    query = "SELECT effective_at, effective_date FROM ledger_entries WHERE payment = ANY(%s)"
    return dict(fetch_all(connection, _Booked, query, [text_array(map(str, payment_ids))]))


def is_in_force(connection: Connection, payment_id: int) -> bool:
    """Tells whether the payment stands: it is neither undone nor reversed."""
    query = f"SELECT 1 FROM ledger_entries e WHERE payment = %s AND {IN_FORCE} LIMIT 1"
    return find_value(connection, int, query, [payment_id]) is not None


def entries_in_force(connection: Connection, payment_id: int) -> list[PaymentEntry]:
    query = f"{_OF_PAYMENT} AND {IN_FORCE} ORDER BY id"
    return fetch_all(connection, PaymentEntry, query, {"id": payment_id})


def paid_on_invoice(connection: Connection, invoice: int, kind: EntryKind) -> list[PaidOnInvoice]:
    """Returns the invoice's entries of one kind that belong to a payment and are in force."""
    query = f"""
        SELECT id, payment, -amount AS amount, effective_at AS at FROM ledger_entries e
        WHERE invoice = %s AND kind = %s AND payment IS NOT NULL AND {IN_FORCE}
        ORDER BY effective_at, id
    """
    return fetch_all(connection, PaidOnInvoice, query, [invoice, kind])


def last_reversals(connection: Connection, payment_id: int) -> list[PaymentEntry]:
    """Returns the entries that last took the payment back, leaving out those for write-offs."""
    query = f"""
        {_OF_PAYMENT} AND kind <> 'write_off' AND id > (
            SELECT max(id) FROM ledger_entries WHERE payment = %(id)s AND reverses IS NULL)
        ORDER BY id
    """
    rows = fetch_all(connection, PaymentEntry, query, {"id": payment_id})
    # Fees that come first were undone on their own, while the payment stood.
    return list(dropwhile(lambda row: row.kind == "bank_fee", rows))


def credit_spent(connection: Connection, customer: str, currency: str) -> list[CreditSpent]:
    """Returns how much of the customer's credit each invoice of ours took, the latest first."""
    query = """
        SELECT invoice, -sum(amount) AS amount, max(effective_at) AS last_at FROM ledger_entries
        WHERE customer = %s AND currency = %s AND holder = 'onerater' AND kind = 'credit_applied'
          AND invoice IS NOT NULL
        GROUP BY invoice HAVING sum(amount) < 0 ORDER BY max(id) FILTER (WHERE amount < 0) DESC
    """
    return fetch_all(connection, CreditSpent, query, [customer, currency])


def credit_applied_at_issue(connection: Connection, invoice_id: int) -> Decimal:
    query = (
        "SELECT coalesce(-sum(amount), 0) FROM ledger_entries"
        " WHERE invoice = %s AND kind = 'credit_applied' AND note = %s AND reverses IS NULL"
    )
    return fetch_value(connection, Decimal, query, [invoice_id, APPLIED_AT_ISSUE])
