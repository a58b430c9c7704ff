"""The work that is waiting, as both `doctor` and the metrics read it from the books."""

from datetime import datetime
from typing import NamedTuple

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_one, find_value
from onerater.subscriptions.grace import FALLS_DUE_AT, grace_length

# What the sweep is to bill, each at `FALLS_DUE_AT`.
UNBILLED = """
    subscriptions
    WHERE status IN ('trialing', 'active') AND stripe_sub_id IS NULL AND set_aside IS NULL
"""

# When Stripe created the oldest draft that still waits for its usage.
OLDEST_WAITING_DRAFT = """
    SELECT min(created_at) FROM (
        SELECT created_at FROM stripe_invoices WHERE wants_usage AND status = 'draft'
        UNION ALL
        SELECT i.created_at FROM hand_overs h JOIN stripe_invoices i ON i.id = h.stripe_invoice
        WHERE h.state IN ('ready', 'sent') AND i.status = 'draft') waiting
"""


class Waiting(NamedTuple):
    """A subscription that is waiting, and the `total` number that are."""

    id: str
    current_period_end: datetime
    total: int


def unbilled_since(connection: Connection, instant: datetime) -> Waiting | None:
    """Returns the longest waiting of the subscriptions that were due before `instant`."""
    query = (
        f"SELECT id, current_period_end, count(*) OVER () AS total FROM {UNBILLED}"
        " AND current_period_end < %(instant)s AND created_at < %(instant)s"
        f" AND {FALLS_DUE_AT} < %(instant)s ORDER BY current_period_end, id LIMIT 1"
    )
    grace = grace_length(load_price_book(connection))
    return find_one(connection, Waiting, query, {"instant": instant, "grace": grace})


def failed_to_bill(connection: Connection) -> Waiting | None:
    query = (
        "SELECT id, current_period_end, count(*) OVER () AS total FROM subscriptions"
        " WHERE set_aside = 'failed' ORDER BY id LIMIT 1"
    )
    return find_one(connection, Waiting, query)


def oldest_waiting_draft(connection: Connection) -> datetime | None:
    return find_value(connection, datetime, OLDEST_WAITING_DRAFT)
