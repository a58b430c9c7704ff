"""What an invoice can still take of a payment or a credit."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from onerater.core.db.pool import Connection
from onerater.ledger.entries import LedgerEntry

ZERO = Decimal(0)

# The columns of `OpenItem`, from `invoices i`.
OPEN_ITEM = """
    i.id, i.number, i.customer, i.currency, i.amount_due AS due,
    (SELECT coalesce(-sum(amount), 0) FROM ledger_entries
     WHERE invoice = i.id AND kind = 'write_off') AS written_off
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

    def settle(self, kind: str, amount: Decimal, at: datetime, **source: Any) -> list[LedgerEntry]:
        """What is due goes first. Beyond that, the write-off turns out to have been too large."""
        assert ZERO <= amount <= self.unpaid, "callers send the excess to the customer's credit"
        recovered = max(amount - self.due, ZERO)
        self.due -= amount - recovered
        self.written_off -= recovered
        owner, payment = (self.customer, self.currency), source.get("payment")
        return [
            LedgerEntry(*owner, "write_off", recovered, at, self.id, payment=payment),
            LedgerEntry(*owner, kind, -amount, at, self.id, **source),
        ]


def open_item(connection: Connection, invoice_id: int) -> OpenItem:
    [row] = connection.execute(f"SELECT {OPEN_ITEM} FROM invoices i WHERE id = %s", [invoice_id])
    return OpenItem(*row)
