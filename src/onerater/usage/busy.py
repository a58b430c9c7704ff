"""Which subscriptions have very many events, judged from a sample."""

from datetime import datetime, timedelta

from onerater.db.pool import Connection

# About 30,000 events; fewer are quick to count.
_SAMPLES_MIN = 8
# No period is longer than a year, so older samples need not be read.
_LOOK_BACK = timedelta(days=400)

_BUSY = f"""
    SELECT e.subscription, max(e.seq) FROM events e
    WHERE is_sampled(e.seq) AND e.time > %s
      AND e.time >= (SELECT usage_closed_through FROM subscriptions WHERE id = e.subscription)
    GROUP BY 1 HAVING count(*) >= {_SAMPLES_MIN}
"""


def busy_subscriptions(connection: Connection, now: datetime) -> dict[str, int]:
    """Those with many events in periods not yet closed, and the seq of each one's last sample."""
    return dict(connection.execute(_BUSY, [now - _LOOK_BACK], prepare=False).fetchall())
