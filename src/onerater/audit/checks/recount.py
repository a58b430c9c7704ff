"""Counting the events again, in one pass over the table and one sort.

Billing asks for one period at a time. Here each period is summarised on its own and levels are
carried from one to the next, so the two ways share no mistake.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from typing import NamedTuple

from onerater.audit.checks.history import BySubscription
from onerater.audit.checks.rows import ClosedPeriod
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.planner import plan_for_all_events
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, stream_ahead
from onerater.rating.money import EXACT

_QUANTITY_PLACES = 12
_QUANTITY_STEP = Decimal(1).scaleb(-_QUANTITY_PLACES)
_ZERO = Decimal(0)
_ROWS_PER_CHUNK = 500

# Inequalities, since the planner would take an equality to leave hardly any rows.
HALVES = ("hashtext(coalesce(subscription, '')) < 0", "hashtext(coalesce(subscription, '')) >= 0")

# A subscription's rank is its place in order of id, from 1. The starts and ends of its periods cut
# time into slots: 0 is before the first period, 1 the first period, 3 the second, and so on.
_SUBSCRIPTIONS = """
    SELECT *, coalesce(%(bounds)s::timestamptz[], ARRAY(
        SELECT unnest(ARRAY[period_start, period_end]) FROM usage_periods p
        WHERE p.subscription = s.subscription ORDER BY 1)) AS bounds
    FROM (SELECT id AS subscription, row_number() OVER (ORDER BY id) AS rank, customer, usage_from,
                 ends_at, usage_closed_through,
                 coalesce(%(watermark)s::bigint, usage_watermark) AS watermark
          FROM subscriptions WHERE %(only)s::text IS NULL OR id = %(only)s) s
    WHERE {chosen} OFFSET 0
"""
_EVENTS = f"""
    SELECT e.meter, e.time, e.id, e.value, e.label, e.revision > 0 AS is_revision, s.bounds,
           e.properties,
           coalesce(s.rank, 0) AS rank, coalesce(width_bucket(e.time, s.bounds), 0) AS slot,
           m.number AS meter_number, m.is_average, v.seq IS NULL AS is_live,
           e.seq <= s.watermark AND coalesce(v.seq > s.watermark, true) AS is_seen,
           m.is_level AND e.time < greatest(s.usage_closed_through, %(end)s::timestamptz)
               AS is_reading,
           e.time < s.usage_from AS is_early, e.time >= s.ends_at AS is_after_end,
           e.subscription IS NOT NULL AND e.customer IS DISTINCT FROM s.customer AS is_foreign
    FROM (SELECT * FROM events WHERE {{chosen}} {{narrowed}}) e
    LEFT JOIN event_voids v ON v.event = e.seq
    LEFT JOIN unnest(%(meters)s::text[], %(are_levels)s::boolean[], %(are_averages)s::boolean[])
              WITH ORDINALITY m (name, is_level, is_average, number) ON m.name = e.meter
    LEFT JOIN ({_SUBSCRIPTIONS}) s ON s.subscription = e.subscription
"""
# Sorting is most of the work. So rank, slot and meter are the digits of one integer, and each
# event takes along only what its meter needs. Only readings that count keep their time.
# Without OFFSET the original columns would be sorted too.
_SORTABLE = f"""
    SELECT (rank * %(slots)s + slot) * %(radix)s + coalesce(meter_number, 0) AS key,
           {{apart}} AS apart,
           CASE WHEN is_reading AND is_seen THEN time END AS time,
           CASE WHEN is_reading AND is_seen THEN id END AS id,
           CASE WHEN is_average THEN bounds[slot + 1] END AS averaged_until,
           CASE WHEN is_seen THEN value END AS value, CASE WHEN is_seen THEN label END AS label,
           is_seen, is_live, is_early, is_after_end, is_foreign, is_revision
    FROM ({_EVENTS}) e OFFSET 0
"""
# What is summarised apart within a key, and under which name.
_UNKNOWN_METER = "CASE WHEN meter_number IS NULL THEN meter END"
# `figure` is a period's quantity, but for what a level carries into it. An average's is its area.
_SUMMARIES = f"""
    SELECT key / %(radix)s / %(slots)s AS rank, key / %(radix)s %% %(slots)s AS slot,
           coalesce(apart, (%(meters)s::text[])[key %% %(radix)s]) AS meter,
           CASE coalesce((%(aggregations)s::text[])[key %% %(radix)s], 'sum')
               WHEN 'sum' THEN sum(value) FILTER (WHERE time IS NULL)
               WHEN 'count' THEN count(*) FILTER (WHERE is_seen)
               WHEN 'unique' THEN count(DISTINCT label) FILTER (WHERE label IS NOT NULL)
               WHEN 'peak' THEN max(value) FILTER (WHERE averaged_until IS NULL
                                                     AND until IS DISTINCT FROM time)
               WHEN 'average' THEN
                   sum(value * extract(epoch FROM coalesce(until, averaged_until) - time))
                   FILTER (WHERE averaged_until IS NOT NULL)
           END AS figure,
           min(time) AS first_at,
           max(value) FILTER (WHERE until IS NULL AND time IS NOT NULL) AS last,
           count(*) FILTER (WHERE is_live) AS live,
           count(*) FILTER (WHERE NOT is_seen AND is_live) AS late,
           count(*) FILTER (WHERE is_early AND is_live) AS early,
           count(*) FILTER (WHERE is_after_end AND is_live) AS after_end,
           count(*) FILTER (WHERE is_foreign AND is_live) AS misrouted,
           count(*) FILTER (WHERE is_revision) AS revisions
    FROM (SELECT *, lead(time) OVER (PARTITION BY key, apart ORDER BY time, id) AS until
          FROM ({_SORTABLE}) e) e
    GROUP BY key, apart ORDER BY key
"""


class Summary(NamedTuple):
    """The events of one meter in one slot of one subscription."""

    rank: int
    slot: int
    meter: str
    figure: Decimal | None
    first_at: datetime | None
    last: Decimal | None
    live: int
    late: int
    early: int
    after_end: int
    misrouted: int
    revisions: int


class Apart(NamedTuple):
    """An expression that divides a meter's events into parts, and its parameters."""

    name: str
    parameters: dict[str, object]


class Recount:
    """One subscription's summaries."""

    def __init__(self, rows: Iterable[Summary]) -> None:
        # By meter and the period's index.
        self.closed: dict[str, dict[int, Summary]] = defaultdict(dict)
        # By meter: what is before, between or after the periods, in order of time.
        self.unclosed: dict[str, list[Summary]] = defaultdict(list)
        for row in rows:
            if row.slot % 2:
                self.closed[row.meter][row.slot // 2] = row
            else:
                self.unclosed[row.meter].append(row)

    def quantities(
        self, meter: str, aggregation: str, periods: list[ClosedPeriod]
    ) -> list[Decimal]:
        """Returns one for each period. They must be all of the subscription's, in order."""
        rows = map(self.closed[meter].get, range(len(periods)))
        if aggregation in ("sum", "count", "unique"):
            return [_rounded(row.figure) if row and row.figure else _ZERO for row in rows]
        before = self.unclosed[meter]
        level = (before[0].last if before and before[0].slot == 0 else None) or _ZERO
        quantities = []
        for period, row in zip(periods, rows, strict=True):
            carried, carried_until, figure = level, period.period_end, _ZERO
            if row and row.first_at:
                level, carried_until, figure = row.last or _ZERO, row.first_at, row.figure or _ZERO
            carried_for = carried_until - period.period_start
            if aggregation == "latest":
                quantities.append(_rounded(level))
            elif aggregation == "peak":
                quantities.append(_rounded(max(carried, figure) if carried_for else figure))
            else:
                seconds = EXACT.scaleb(carried_for // carried_for.resolution, -6)
                area = EXACT.fma(carried, seconds, figure)
                quantities.append(_divided(area, period.full_seconds))
        return quantities


class Recounts:
    """Every subscription's recount, at its own watermark. Take each in turn, by rank."""

    def __init__(self, halves: Iterable[BySubscription[Summary]]) -> None:
        self._halves = list(halves)
        # Of the events taken so far, those that are not their first revision.
        self.revisions = 0
        # Whether a live event names a subscription that does not exist.
        self.has_strays = any(row.misrouted for row in self._rows(0))

    def take(self, rank: int) -> Recount:
        return Recount(self._rows(rank))

    def _rows(self, rank: int) -> list[Summary]:
        rows = []
        for half in self._halves:
            rows += half.take(rank)
        for row in rows:
            self.revisions += row.revisions
        return rows


@contextmanager
def recount_all(connections: Sequence[Connection], book: PriceBook) -> Iterator[Future[Recounts]]:
    """Starts recounting every event, with a half on each connection, all in one snapshot.

    They can do nothing else meanwhile. PostgreSQL lets scans that run together share their reads.
    """
    with ExitStack() as stack:
        streams = []
        for connection, half in zip(connections, HALVES, strict=True):
            plan_for_all_events(connection)
            query = _SUMMARIES.format(chosen=half, narrowed="", apart=_UNKNOWN_METER)
            rows = stream_ahead(connection, Summary, query, _parameters(book), size=_ROWS_PER_CHUNK)
            streams.append(stack.enter_context(closing(rows)))
        with ThreadPoolExecutor(len(streams)) as pool:
            yield pool.submit(Recounts, pool.map(BySubscription, streams))


def recount_at(
    connection: Connection, book: PriceBook, subscription: str, watermark: int
) -> Recount:
    query = _SUMMARIES.format(chosen="subscription = %(only)s", narrowed="", apart=_UNKNOWN_METER)
    parameters = _parameters(book, subscription, watermark)
    return Recount(fetch_all(connection, Summary, query, parameters, prepare=False))


def recount_until(
    connection: Connection,
    book: PriceBook,
    period: ClosedPeriod,
    meter: str,
    end: datetime,
    watermark: int,
) -> Decimal:
    """Counts a meter's running total, from the start of a period up to an instant inside it."""
    cut, whole = period._replace(period_end=end), Apart(_UNKNOWN_METER, {})
    rows = recount_apart(connection, book, period.subscription, meter, whole, watermark, cut)
    return Recount(rows).quantities(meter, book.meters[meter].aggregation, [cut])[0]


def recount_apart(
    connection: Connection,
    book: PriceBook,
    subscription: str,
    meter: str,
    apart: Apart,
    watermark: int,
    cut: ClosedPeriod | None,
) -> list[Summary]:
    """Summarises one meter's parts, each as if it were a meter, in all periods or a cut one."""
    parameters = _parameters(book, subscription, watermark) | apart.parameters | {"meter": meter}
    narrowed = "AND meter = %(meter)s"
    if cut:
        start, end = cut.period_start, cut.period_end
        parameters |= {"start": start, "end": end, "bounds": [start, end]}
        narrowed += " AND time < %(end)s"
        # A level may be carried in from any earlier time.
        narrowed += "" if book.meters[meter].is_level else " AND time >= %(start)s"
    query = _SUMMARIES.format(chosen="subscription = %(only)s", narrowed=narrowed, apart=apart.name)
    return fetch_all(connection, Summary, query, parameters, prepare=False)


def _parameters(
    book: PriceBook, only: str | None = None, watermark: int | None = None
) -> dict[str, object]:
    return {
        "only": only,
        "watermark": watermark,
        "bounds": None,
        "end": None,
        "slots": 2**24,
        "radix": len(book.meters) + 1,
        "meters": list(book.meters),
        "aggregations": [meter.aggregation for meter in book.meters.values()],
        "are_levels": [meter.is_level for meter in book.meters.values()],
        "are_averages": [meter.aggregation == "average" for meter in book.meters.values()],
    }


def _rounded(quantity: Decimal) -> Decimal:
    return quantity.quantize(_QUANTITY_STEP, ROUND_HALF_UP, EXACT)


def _divided(area: Decimal, seconds: Decimal) -> Decimal:
    """Divides exactly, and then rounds half up."""
    twice = EXACT.scaleb(EXACT.add(area, area), _QUANTITY_PLACES)
    units = EXACT.divide_int(EXACT.add(twice, seconds), EXACT.add(seconds, seconds))
    return EXACT.scaleb(units, -_QUANTITY_PLACES)
