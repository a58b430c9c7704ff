"""What an invoice can still take of a payment or a credit."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_one
from onerater.ledger.store.ledger_entries import WRITTEN_OFF, EntryKind, LedgerEntry

ZERO = Decimal(0)

# The columns of `OpenItem`, from `invoices i`.
OPEN_ITEM = f"""
    i.id, i.number, i.customer, i.currency, i.amount_due AS due, {WRITTEN_OFF} AS written_off
"""


@dataclass(slots=True)
class OpenItem:
    """What an invoice can still take. Settling updates it, so one run can settle it often."""

    id: int
    number: str
    customer: str
    currency: str
    due: Decimal
    written_off: Decimal

    @property
    def unpaid(self) -> Decimal:
        return self.due + self.written_off

    def settle(
        self,
        kind: EntryKind,
        amount: Decimal,
        at: datetime,
        *,
        credit_note: int | None = None,
        payment: int | None = None,
        note: str | None = None,
    ) -> list[LedgerEntry]:
        """Returns the entries that take `amount` off what is due, then off its write-off."""
        assert ZERO <= amount <= self.unpaid, "callers send the excess to the customer's credit"
        recovered = max(amount - self.due, ZERO)
        self.due -= amount - recovered
        self.written_off -= recovered
        owner = (self.customer, self.currency)
        return [
            LedgerEntry(*owner, "write_off", recovered, at, self.id, payment=payment),
            LedgerEntry(*owner, kind, -amount, at, self.id, credit_note, payment, note=note),
        ]


def open_item(connection: Connection, invoice_id: int) -> OpenItem:
    query = f"SELECT {OPEN_ITEM} FROM invoices i WHERE id = %s"
    return fetch_one(connection, OpenItem, query, [invoice_id])


def open_items(connection: Connection, invoice_ids: Iterable[int]) -> dict[int, OpenItem]:
    query = f"SELECT {OPEN_ITEM} FROM invoices i WHERE id = ANY(%s::bigint[])"
    items = fetch_all(connection, OpenItem, query, [text_array(map(str, invoice_ids))])
    return {item.id: item for item in items}
