"""Replaying the last periods of everyone on a repriced plan, for as long as time allows."""

import time
from collections.abc import Sequence
from datetime import datetime

from onerater.billing.replay.comparing import Comparison, Replay, batches_to_replay
from onerater.billing.replay.costs import Side
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_column
from onerater.subscriptions.loading import load_subscriptions

# The largest go first, in case time runs out. Two steps, as nobody's invoices are indexed by age.
_ON_THE_PLANS = """
    SELECT id FROM subscriptions s
    WHERE status <> 'canceled' AND usage_closed_through > greatest(usage_from, trial_end)
      AND id IN (SELECT subscription FROM terms WHERE plan || extra_plans && %s::text[])
    ORDER BY (SELECT total FROM invoices WHERE id = (
        SELECT max(i.id + 0) FROM invoices i
        WHERE (i.customer, i.subscription) = (s.customer, s.id))) DESC NULLS LAST, id
"""


def replay_catalog(
    connection: Connection, old: PriceBook, plans: Sequence[str], now: datetime, seconds: float
) -> Replay:
    """Compares the old price book with the stored one. At least one batch is always replayed."""
    deadline = time.monotonic() + seconds
    new, comparison = load_price_book(connection), Comparison(connection)
    ids = fetch_column(connection, str, _ON_THE_PLANS, [list(plans)], prepare=False)
    use_indexes(connection)
    done = 0
    for batch in batches_to_replay(connection, ids, now):
        subscriptions = load_subscriptions(connection, batch)
        comparison.add(Side(old, subscriptions, now), Side(new, subscriptions, now))
        done += len(batch)
        if time.monotonic() >= deadline:
            break
    return comparison.result(now, not_replayed=len(ids) - done)
