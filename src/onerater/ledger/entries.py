"""Writing ledger entries. The schema moves `amount_due` and customers' credit to match."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.days import load_days
from onerater.core.db.bulk import copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine

# The note on credit that was spent as its invoice was issued, and so is printed on it.
APPLIED_AT_ISSUE = "applied at issue"


class LedgerEntry(NamedTuple):
    """A positive amount means the customer owes more. Without an invoice it moves their credit."""

    customer: str
    currency: str
    kind: str
    amount: Decimal
    effective_at: datetime
    invoice: int | None = None
    credit_note: int | None = None
    payment: int | None = None
    reverses: int | None = None
    note: str | None = None
    holder: str = "onerater"


def post_entries(connection: Connection, engine: Engine, entries: Sequence[LedgerEntry]) -> None:
    """Entries of zero are left out."""
    if not (entries := [entry for entry in entries if entry.amount]):
        return
    columns = ", ".join((*LedgerEntry._fields, "effective_date", "recorded_at", "actor"))
    now, days = engine.now(), _days_of(connection, entries)
    rows = [(*entry, days[entry.effective_at], now, engine.actor) for entry in entries]
    copy_rows(connection, "ledger_entries", columns, rows)


def _days_of(connection: Connection, entries: Sequence[LedgerEntry]) -> dict[datetime, date]:
    """The seller's day for each entry's time. A payment keeps the day that it was booked on."""
    day_of = load_days(connection).day_of
    days = {at: day_of(at) for at in {entry.effective_at for entry in entries}}
    if payments := {str(entry.payment) for entry in entries if entry.payment}:
        query = "SELECT effective_at, effective_date FROM ledger_entries WHERE payment = ANY(%s)"
        days.update(connection.execute(query, [text_array(payments)]).fetchall())
    return days


def credit_balances(
    connection: Connection, customers: Iterable[str], *, lock: bool, holder: str = "onerater"
) -> dict[tuple[str, str], Decimal]:
    """The credit that we hold, or that Stripe does, by customer and currency."""
    rows = connection.execute(
        "SELECT customer, currency, balance FROM customer_credits"
        " WHERE customer = ANY(%s::text[]) AND holder = %s AND balance > 0"
        f" ORDER BY customer, currency {'FOR UPDATE' if lock else ''}",
        [text_array(customers), holder],
    )
    return {(row.customer, row.currency): row.balance for row in rows}
