"""Stripe's disputes, each with the invoice whose payment it challenges."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_one
from onerater.stripe.payloads.disputes import Dispute, Outcome


class StoredDispute(NamedTuple):
    id: str
    stripe_invoice: str | None
    amount: Decimal
    status: str
    outcome: Outcome
    is_withdrawn: bool


_SELECT = f"SELECT {', '.join(StoredDispute._fields)} FROM stripe_disputes"


def find(connection: Connection, id: str) -> StoredDispute | None:
    return find_one(connection, StoredDispute, f"{_SELECT} WHERE id = %s", [id])


def statuses(connection: Connection, ids: Iterable[str]) -> dict[str, str]:
    query = f"{_SELECT} WHERE id = ANY(%s::text[])"
    return {d.id: d.status for d in fetch_all(connection, StoredDispute, query, [text_array(ids)])}


def save(connection: Connection, dispute: Dispute, stripe_invoice: str | None) -> None:
    connection.execute(
        """
        INSERT INTO stripe_disputes VALUES (
            %(id)s, %(invoice)s, %(amount)s, %(status)s, %(reason)s, %(outcome)s, %(is_withdrawn)s,
            %(created_at)s)
        ON CONFLICT (id) DO UPDATE
        SET amount = excluded.amount, status = excluded.status, outcome = excluded.outcome,
            is_withdrawn = excluded.is_withdrawn
        """,
        dispute._asdict() | {"invoice": stripe_invoice},
    )
