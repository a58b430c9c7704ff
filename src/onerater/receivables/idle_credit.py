"""Credit that the first release left beside the unpaid invoice which it corrects."""

from decimal import Decimal
from typing import NamedTuple

from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.invoices.store.number_series import lock_series
from onerater.ledger.entries import post_entries
from onerater.ledger.open_items import open_item
from onerater.ledger.store.ledger_entries import LedgerEntry
from onerater.receivables.settling import credit_of

# The remark on the ledger entry keeps a credit note from being applied twice.
_IDLE = """
    SELECT i.id, remark, least(c.given, -note.total) AS amount
    FROM customer_credits kept JOIN invoices note USING (customer, currency),
    LATERAL (SELECT corrected_invoice, sum(amount + tax) AS given FROM line_corrections
             WHERE invoice = note.id AND is_inferred GROUP BY 1) c
    JOIN invoices i ON i.id = c.corrected_invoice, concat('given by ', note.number) AS remark
    WHERE kept.holder = 'onerater' AND kept.balance > 0 AND c.given > 0
      AND (note.issuer, note.kind) = ('onerater', 'credit_note') AND note.credits IS NULL
      AND i.issuer = 'onerater' AND i.amount_due > 0
      AND NOT EXISTS (SELECT FROM ledger_entries e
                      WHERE e.invoice = i.id AND (e.credit_note = note.id OR e.note = remark))
    ORDER BY note.id, i.id
"""


class _Idle(NamedTuple):
    id: int
    remark: str
    amount: Decimal


def apply_idle_credit(connection: Connection, engine: Engine) -> None:
    """Reduces each such invoice by what is left of that credit, as a new credit note would."""
    if not fetch_all(connection, _Idle, _IDLE):
        return
    with connection.transaction():
        lock_series(connection)
        for row in fetch_all(connection, _Idle, _IDLE):
            item, now = open_item(connection, row.id), engine.now()
            owner = (item.customer, item.currency)
            if amount := min(row.amount, item.due, credit_of(connection, *owner)):
                spent = LedgerEntry(*owner, "credit_applied", amount, now)
                settled = item.settle("credit_applied", amount, now, note=row.remark)
                post_entries(connection, engine, [spent, *settled])
                subject = f"invoice:{item.number}"
                record_activity(connection, engine, "credit applied", subject, amount=amount)
