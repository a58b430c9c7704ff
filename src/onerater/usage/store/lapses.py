"""The `lapses` table: the times between one of Stripe's subscriptions and its successor."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.rating.periods import Period


class _Break(NamedTuple):
    subscription: str
    start: datetime
    end: datetime


def store_lapse(connection: Connection, subscription: str, lapse: Period) -> None:
    connection.execute("INSERT INTO lapses VALUES (%s, %s, %s)", [subscription, *lapse])


def lapses_of(connection: Connection, subscription: str) -> list[Period]:
    query = "SELECT starts_at AS start, ends_at AS end FROM lapses WHERE subscription = %s"
    return fetch_all(connection, Period, query, [subscription])


def breaks_of(connection: Connection, subscriptions: Sequence[str]) -> dict[str, list[Period]]:
    """Returns each one's lapses, and the trials before its last lapse, oldest first."""
    query = """
        SELECT p.subscription, p.period_start AS start, p.period_end AS end
        FROM (SELECT subscription, max(ends_at) AS until FROM lapses
              WHERE subscription = ANY(%s::text[]) GROUP BY 1) l,
             LATERAL (SELECT * FROM usage_periods
                      WHERE subscription = l.subscription AND period_end <= l.until AND is_trial
                      OFFSET 0) p
        ORDER BY 2
    """
    rows = fetch_all(connection, _Break, query, [text_array(subscriptions)])
    breaks = defaultdict(list)
    for row in rows:
        breaks[row.subscription].append(Period(row.start, row.end))
    return breaks
