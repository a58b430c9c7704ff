"""Which subscriptions have very many events, judged from a sample."""

from datetime import datetime, timedelta
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all

# About 30,000 events; fewer are quick to count.
_SAMPLES_MIN = 8
# No period is longer than a year, so older samples need not be read.
_LOOK_BACK = timedelta(days=400)

# Grouped first, so that only the few subscriptions with enough samples are looked up.
_BUSY = f"""
    SELECT sampled.subscription, unclosed.seq FROM (
        SELECT subscription, array_agg(time) AS times, array_agg(seq) AS seqs FROM events
        WHERE is_sampled(seq) AND time > %s GROUP BY 1 HAVING count(*) >= {_SAMPLES_MIN}) sampled,
    LATERAL (
        SELECT max(e.seq) AS seq FROM unnest(times, seqs) AS e (time, seq)
        WHERE e.time >= (SELECT usage_closed_through FROM subscriptions
                         WHERE id = sampled.subscription)
        HAVING count(*) >= {_SAMPLES_MIN}) unclosed
"""


class _Busy(NamedTuple):
    subscription: str
    seq: int


def busy_subscriptions(connection: Connection, now: datetime) -> dict[str, int]:
    """Returns those with many events in unclosed periods, and the seq of each one's last sample."""
    return dict(fetch_all(connection, _Busy, _BUSY, [now - _LOOK_BACK], prepare=False))
