"""Stripe's payouts."""

from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_one, find_value
from onerater.errors import NotFoundError

# It has gone back into the balance, and will not change again.
HAS_COME_BACK = "status IN ('failed', 'canceled')"


class Payout(NamedTuple):
    id: str
    created_at: datetime
    amount: Decimal
    currency: str
    status: str
    arrival_date: date
    trace_id: str | None
    reverses: str | None
    failure: str | None


def load_payout(connection: Connection, id: str) -> Payout:
    query = f"SELECT {', '.join(Payout._fields)} FROM stripe_payouts WHERE id = %s"
    if (payout := find_one(connection, Payout, query, [id])) is None:
        raise NotFoundError(f"There is no payout {id}. If it is new, catch up with Stripe first.")
    return payout


def oldest_under_way(connection: Connection) -> datetime | None:
    query = (
        f"SELECT min(created_at) FROM stripe_payouts WHERE NOT (status = 'paid' OR {HAS_COME_BACK})"
    )
    return find_value(connection, datetime, query)


def save_payouts(connection: Connection, payouts: Sequence[Payout]) -> None:
    if payouts:
        connection.execute(
            f"""
            INSERT INTO stripe_payouts AS p
            SELECT DISTINCT ON (id) * FROM json_populate_recordset(NULL::stripe_payouts, %s)
            ON CONFLICT (id) DO UPDATE
            SET status = excluded.status, arrival_date = excluded.arrival_date,
                trace_id = excluded.trace_id, failure = excluded.failure
            WHERE NOT p.{HAS_COME_BACK} AND p IS DISTINCT FROM excluded
            """,
            [as_json(each._asdict() for each in payouts)],
        )
