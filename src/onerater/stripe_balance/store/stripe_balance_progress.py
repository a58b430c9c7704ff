"""The one row that says how far Stripe's balance transactions have been read."""

from datetime import datetime
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_one


class BalanceProgress(NamedTuple):
    """The schema explains each column."""

    read_from: datetime | None
    resume_after: str | None
    next_from: datetime | None
    read_at: datetime | None


def load_progress(connection: Connection) -> BalanceProgress:
    query = f"SELECT {', '.join(BalanceProgress._fields)} FROM stripe_balance_progress"
    return fetch_one(connection, BalanceProgress, query)


def save_progress(connection: Connection, progress: BalanceProgress) -> None:
    connection.execute(
        "UPDATE stripe_balance_progress"
        " SET read_from = %s, resume_after = %s, next_from = %s, read_at = %s",
        progress,
    )
