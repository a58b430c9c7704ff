"""Stripe's refunds, each with the invoice whose payment it returns."""

from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_one


class StoredRefund(NamedTuple):
    id: str
    stripe_invoice: str | None
    amount: Decimal
    has_failed: bool


def find(connection: Connection, id: str) -> StoredRefund | None:
    query = "SELECT id, stripe_invoice, amount, has_failed FROM stripe_refunds WHERE id = %s"
    return find_one(connection, StoredRefund, query, [id])


def save(connection: Connection, refund: StoredRefund) -> None:
    """Stores a refund. Of one that is stored already, only a failure is news."""
    connection.execute(
        "INSERT INTO stripe_refunds AS r VALUES (%s, %s, %s, %s)"
        " ON CONFLICT (id) DO UPDATE SET has_failed = r.has_failed OR excluded.has_failed",
        refund,
    )
