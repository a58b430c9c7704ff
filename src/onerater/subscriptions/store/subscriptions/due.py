"""The queries that select the sweep's work.

Each carries the guard, `stripe_sub_id IS NULL`. The sweep never sees a subscription that Stripe
bills, so nothing afterwards has to remember to skip one.
"""

from collections.abc import Generator, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column, fetch_value, stream_pages
from onerater.subscriptions.grace import FALLS_DUE_AT, Grace

GUARD = "stripe_sub_id IS NULL"
_OURS = "{guard} AND set_aside IS NULL"
CHOSEN = "(%(only)s::text[] IS NULL OR id = ANY(%(only)s::text[]))"

# With ">", the planner would expect none of the many that share a boundary, and might sort them.
DUE = f"""
    SELECT id, current_period_end FROM subscriptions
    WHERE status IN ('trialing', 'active') AND current_period_end <= %(until)s
      AND (current_period_end, id) >= (%(after_time)s, %(after)s)
      AND {_OURS} AND {CHOSEN} AND id <> ALL(%(postponed)s::text[])
      AND (%(grace)s = interval '0' OR {FALLS_DUE_AT} <= %(now)s)
    ORDER BY current_period_end, id
"""

# Only the usage package reads events, so callers pass its query for those that `s` has not rated.
_ENDED_WITH_USAGE_TO_BILL = f"""
    SELECT id, current_period_end FROM subscriptions s
    WHERE status = 'canceled' AND id > %(after)s AND {_OURS} AND {CHOSEN} AND (
        {{unrated_events}}
        UNION ALL
        SELECT true FROM measurements m WHERE m.subscription = s.id AND m.invoiced_on IS NULL
          AND (m.quantity > 0 OR m.amount + m.already_credited + m.set_off <> 0)
        UNION ALL
        SELECT true FROM usage_periods p WHERE p.subscription = s.id AND NOT p.is_rated
        LIMIT 1)
    ORDER BY id
"""

# An explicit sweep takes these up again before it selects its work.
_RETRIED = """
    SELECT id, current_period_end FROM subscriptions
    WHERE set_aside IN ('behind', 'failed', 'approval')
      AND status <> 'moving' AND current_period_end <= %(until)s AND {guard}
"""


class Scope(NamedTuple):
    """Which subscriptions a query is asked about."""

    until: datetime
    only: Sequence[str] | None = None
    postponed: Sequence[str] = ()
    # Where the previous batch stopped.
    after: str = ""
    after_time: datetime = datetime.min.replace(tzinfo=UTC)
    grace: Grace | None = None

    def parameters(self) -> dict[str, object]:
        only = None if self.only is None else text_array(self.only)
        grace, now = self.grace or (timedelta(0), self.until)
        chosen = {"only": only, "postponed": text_array(self.postponed)}
        return self._asdict() | chosen | {"grace": grace, "now": now}


class Due(NamedTuple):
    id: str
    current_period_end: datetime


def lock_due(connection: Connection, scope: Scope, limit: int, skip_locked: bool) -> list[Due]:
    """Locks those that have a boundary to bill, the earliest first."""
    return _lock(connection, DUE.format(guard=GUARD), scope, limit, skip_locked)


def lock_ended_with_usage(
    connection: Connection, scope: Scope, limit: int, skip_locked: bool, unrated_events: str
) -> list[Due]:
    """Locks those that have ended and may have usage to bill, in order of id."""
    query = _ENDED_WITH_USAGE_TO_BILL.format(guard=GUARD, unrated_events=unrated_events)
    return _lock(connection, query, scope, limit, skip_locked)


def stream_work(
    connection: Connection, until: datetime, size: int, unrated_events: str
) -> Generator[list[str], None, None]:
    """Yields pages of the ids that an explicit sweep would bill. It locks nothing."""
    parameters = Scope(until).parameters()
    for template in (_RETRIED, DUE, _ENDED_WITH_USAGE_TO_BILL):
        query = template.format(guard=GUARD, unrated_events=unrated_events)
        pages = stream_pages(
            connection, Due, query, parameters, size=size, outlives_transaction=True
        )
        for page in pages:
            yield [row.id for row in page]


def count_in_grace(connection: Connection, scope: Scope) -> int:
    """Counts those that have a boundary to bill, but wait for late usage."""
    query = f"""
        SELECT count(*) FROM subscriptions
        WHERE status IN ('trialing', 'active') AND current_period_end <= %(until)s
          AND {_OURS.format(guard=GUARD)} AND {CHOSEN} AND {FALLS_DUE_AT} > %(now)s
    """
    return fetch_value(connection, int, query, scope.parameters()) if scope.grace else 0


def ended_ids(connection: Connection, after: str, limit: int) -> list[str]:
    """Returns the next ids of ended subscriptions, on either rater."""
    query = (
        "SELECT id FROM subscriptions WHERE status = 'canceled' AND id > %s ORDER BY id LIMIT %s"
    )
    return fetch_column(connection, str, query, [after, limit], prepare=False)


def _lock(
    connection: Connection, query: str, scope: Scope, limit: int, skip_locked: bool
) -> list[Due]:
    locking = f"{query} LIMIT {limit} FOR NO KEY UPDATE{' SKIP LOCKED' if skip_locked else ''}"
    return fetch_all(connection, Due, locking, scope.parameters(), prepare=False)
