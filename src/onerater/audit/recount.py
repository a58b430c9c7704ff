"""Counting the events again, in a few passes over the whole table.

Billing asks for one period at a time. Here each period is summarised on its own and levels are
carried from one to the next, so the two ways share no mistake.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from onerater.audit.history import BySubscription, stream
from onerater.catalog.pricebook import PriceBook
from onerater.db.pool import Connection
from onerater.rating.money import EXACT

_QUANTITY_PLACES = 12
_ZERO = Decimal(0)

_EVENTS = """(
    SELECT e.subscription, e.meter, e.time, e.id, e.value, e.label, s.usage_from, s.ends_at,
           s.usage_closed_through, e.customer <> s.customer AS is_foreign, v.seq IS NULL AS is_live,
           e.seq <= coalesce(%(watermark)s::bigint, s.usage_watermark) AND coalesce(
               v.seq > coalesce(%(watermark)s::bigint, s.usage_watermark), true) AS is_seen
    FROM events e JOIN subscriptions s ON s.id = e.subscription
    LEFT JOIN event_voids v ON v.event = e.seq
    WHERE %(only)s::text IS NULL OR e.subscription = %(only)s
) e"""
_PERIOD = """
    usage_periods p
    ON p.subscription = e.subscription AND e.time >= p.period_start AND e.time < p.period_end
"""

_TOTALS = f"""
    SELECT e.subscription, e.meter, p.period_start,
           count(*) FILTER (WHERE is_seen) AS seen,
           sum(e.value) FILTER (WHERE is_seen) AS total,
           count(*) FILTER (WHERE is_live) AS live,
           count(*) FILTER (WHERE is_live AND NOT is_seen) AS late,
           count(*) FILTER (WHERE is_live AND e.time < e.usage_from) AS early,
           count(*) FILTER (WHERE is_live AND e.time >= e.ends_at) AS after_end,
           count(*) FILTER (WHERE is_live AND is_foreign) AS misrouted
    FROM {_EVENTS} LEFT JOIN {_PERIOD} GROUP BY 1, 2, 3 ORDER BY 1
"""
_DISTINCT = f"""
    SELECT e.subscription, e.meter, p.period_start, count(DISTINCT e.label) AS labels
    FROM {_EVENTS} JOIN {_PERIOD}
    WHERE is_seen AND e.meter = ANY(%(unique)s::text[]) GROUP BY 1, 2, 3 ORDER BY 1
"""
# Readings from before the first period form a group without a period_start.
_LEVELS = f"""
    SELECT e.subscription, e.meter, p.period_start, min(e.time) AS first_at, max(e.value) AS peak,
           sum(e.value * extract(epoch FROM least(e.until, p.period_end) - e.time)) AS area,
           max(e.value) FILTER (WHERE e.until IS NULL
                                   OR e.until >= coalesce(p.period_end, e.usage_from)) AS last
    FROM (SELECT subscription, meter, time, value, usage_from,
                 lead(time) OVER (PARTITION BY subscription, meter ORDER BY time, id) AS until
          FROM {_EVENTS}
          WHERE is_seen AND meter = ANY(%(levels)s::text[]) AND time < usage_closed_through) e
    LEFT JOIN {_PERIOD}
    WHERE e.until IS DISTINCT FROM e.time GROUP BY 1, 2, 3 ORDER BY 1
"""

_Summaries = dict[tuple[str, datetime | None], Any]


class Recount(NamedTuple):
    """One subscription's summaries, by meter and period start."""

    totals: _Summaries
    distinct: _Summaries
    levels: _Summaries

    def quantities(self, meter: str, aggregation: str, periods: list[Any]) -> list[Decimal]:
        """One for each period. They must be all of the subscription's, in order."""
        if aggregation == "sum":
            rows = (self.totals.get((meter, period.period_start)) for period in periods)
            return [_rounded(row.total) if row and row.total else _ZERO for row in rows]
        if aggregation == "count":
            rows = (self.totals.get((meter, period.period_start)) for period in periods)
            return [Decimal(row.seen) if row else _ZERO for row in rows]
        if aggregation == "unique":
            rows = (self.distinct.get((meter, period.period_start)) for period in periods)
            return [Decimal(row.labels) if row else _ZERO for row in rows]
        return [_rounded(level) for level in self._levels(meter, aggregation, periods)]

    def _levels(
        self, meter: str, aggregation: str, periods: list[Any]
    ) -> Iterator[Decimal | Fraction]:
        before = self.levels.get((meter, None))
        level = (before and before.last) or _ZERO
        for period in periods:
            row = self.levels.get((meter, period.period_start))
            carried, level = level, (row.last or _ZERO) if row else level
            carried_for = (row.first_at if row else period.period_end) - period.period_start
            if aggregation == "latest":
                yield level
            elif aggregation == "peak":
                yield max(carried if carried_for else _ZERO, (row and row.peak) or _ZERO)
            else:
                seconds = Fraction(carried_for // carried_for.resolution, 10**6)
                area = Fraction(carried) * seconds + Fraction((row and row.area) or 0)
                yield area / Fraction(period.full_seconds)


class Recounts:
    """At each subscription's own watermark, or for one subscription at any watermark.

    `twin` is a second connection in the same snapshot, which takes half of the work.
    """

    def __init__(
        self,
        connection: Connection,
        book: PriceBook,
        only: str | None = None,
        watermark: int | None = None,
        twin: Connection | None = None,
    ) -> None:
        parameters = {
            "only": only,
            "watermark": watermark,
            "unique": [name for name, m in book.meters.items() if m.aggregation == "unique"],
            "levels": [name for name, meter in book.meters.items() if meter.is_level],
        }

        def start(on: Connection, query: str) -> BySubscription:
            return BySubscription(stream(on, query, parameters))

        connections = (connection, twin or connection, twin or connection)
        with ThreadPoolExecutor(2 if twin else 1) as pool:
            self._parts = list(pool.map(start, connections, (_TOTALS, _DISTINCT, _LEVELS)))

    def take(self, subscription: str) -> Recount:
        return Recount(
            *({(row[1], row[2]): row for row in part.take(subscription)} for part in self._parts)
        )


def _rounded(quantity: Decimal | Fraction) -> Decimal:
    numerator, denominator = quantity.as_integer_ratio()
    if denominator == 1:
        return Decimal(numerator)
    units = (2 * numerator * 10**_QUANTITY_PLACES + denominator) // (2 * denominator)
    return EXACT.scaleb(units, -_QUANTITY_PLACES)
