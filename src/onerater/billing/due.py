"""The queries that select the sweep's work.

Each carries the guard, `stripe_sub_id IS NULL`. The sweep never sees a subscription that Stripe
holds, so nothing afterwards has to remember to skip one.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from onerater.core.db.bulk import text_array

_OURS = "stripe_sub_id IS NULL AND set_aside IS NULL"
_CHOSEN = "(%(only)s::text[] IS NULL OR id = ANY(%(only)s::text[]))"

# With ">", the planner would expect none of the many that share a boundary, and might sort them.
DUE = f"""
    SELECT id, current_period_end FROM subscriptions
    WHERE status IN ('trialing', 'active') AND current_period_end <= %(until)s
      AND (current_period_end, id) >= (%(after_time)s, %(after)s)
      AND {_OURS} AND {_CHOSEN} AND id <> ALL(%(postponed)s::text[])
    ORDER BY current_period_end, id
"""

ENDED_WITH_USAGE_TO_BILL = f"""
    SELECT id FROM subscriptions s
    WHERE status = 'canceled' AND id > %(after)s AND {_OURS} AND {_CHOSEN} AND (
        SELECT true FROM events e WHERE e.subscription = s.id AND e.seq > s.usage_watermark
        UNION ALL
        SELECT true FROM event_voids v WHERE v.subscription = s.id AND v.seq > s.usage_watermark
        UNION ALL
        SELECT true FROM measurements m WHERE m.subscription = s.id AND m.invoiced_on IS NULL
          AND (m.quantity > 0 OR m.amount + m.already_credited <> 0)
        UNION ALL
        SELECT true FROM usage_periods p WHERE p.subscription = s.id AND NOT p.is_rated
        LIMIT 1)
    ORDER BY id
"""


class Scope(NamedTuple):
    """What either query is asked about."""

    until: datetime
    only: Sequence[str] | None = None
    postponed: Sequence[str] = ()
    # Where the previous batch stopped.
    after: str = ""
    after_time: datetime = datetime.min.replace(tzinfo=UTC)

    def parameters(self) -> dict[str, object]:
        only = None if self.only is None else text_array(self.only)
        return self._asdict() | {"only": only, "postponed": text_array(self.postponed)}
