"""Writing ledger entries. The schema moves `amount_due` and customers' credit to match."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.db.bulk import copy_rows, text_array
from onerater.db.pool import Connection
from onerater.engine import Engine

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
    columns = ", ".join((*LedgerEntry._fields, "recorded_at", "actor"))
    now = engine.now()
    rows = [(*entry, now, engine.actor) for entry in entries if entry.amount]
    copy_rows(connection, "ledger_entries", columns, rows)


def credit_balances(
    connection: Connection, customers: Iterable[str], *, lock: bool
) -> dict[tuple[str, str], Decimal]:
    """The credit that we hold, by customer and currency."""
    rows = connection.execute(
        "SELECT customer, currency, balance FROM customer_credits"
        " WHERE customer = ANY(%s::text[]) AND holder = 'onerater' AND balance > 0"
        f" ORDER BY customer, currency {'FOR UPDATE' if lock else ''}",
        [text_array(customers)],
    )
    return {(row.customer, row.currency): row.balance for row in rows}
