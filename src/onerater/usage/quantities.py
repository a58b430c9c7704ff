"""The six aggregations: from the events a watermark sees to one quantity for each period."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from psycopg.rows import tuple_row

from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection

QUANTITY_PLACES = 12


class Window(NamedTuple):
    aggregation: str
    subscription: str
    meter: str
    start: datetime
    end: datetime
    full_seconds: Decimal
    watermark: int
    # It ends at a change of plan, before its period does.
    is_cut: bool = False


SEEN = "events_seen(w.subscription, w.meter, w.watermark) e"
WITHIN = f"{SEEN} WHERE e.time >= w.start AND e.time < w.until"


def _last_reading(condition: str) -> str:
    """At equal times the greater event id wins.

    In two steps, as a planner that expects few events would sort the whole history for one.
    """
    return f"""
        SELECT e.value FROM {SEEN} WHERE e.time = (
            SELECT e.time FROM {SEEN} WHERE {condition} ORDER BY e.time DESC LIMIT 1)
        ORDER BY e.id DESC LIMIT 1"""


# The level carried in, then each change.
_LEVELS = f"""(
    SELECT w.start AS time, ({_last_reading("e.time <= w.start")}) AS value
    UNION ALL
    (SELECT DISTINCT ON (e.time) e.time, e.value FROM {SEEN}
     WHERE e.time > w.start AND e.time < w.until ORDER BY e.time DESC, e.id DESC)
) levels"""

# Each is a query about the window `w`. An average's total is not yet divided by the time.
TOTALS = {
    "sum": f"SELECT sum(e.value) FROM {WITHIN}",
    "count": f"SELECT count(*) FROM {WITHIN}",
    "unique": f"SELECT count(DISTINCT e.label) FROM {WITHIN}",
    "peak": f"SELECT max(value) FROM {_LEVELS}",
    "latest": _last_reading("e.time < w.until"),
    "average": f"""
        SELECT sum(value * seconds) FROM (
            SELECT value, extract(epoch FROM lead(time, 1, w.until) OVER (ORDER BY time) - time)
                   AS seconds
            FROM {_LEVELS}) held""",
}


def earliest_arrival_after(seq: str) -> str:
    """A query about the subscription `s`. OFFSET keeps the planner on the index by arrival."""
    return f"""SELECT min(time) FROM (
        SELECT time FROM events
        WHERE subscription = s.id AND seq > {seq} AND seq <= s.watermark OFFSET 0) e"""


class Counting(NamedTuple):
    """The queries through which a rating reads events."""

    totals: Mapping[str, str]
    earliest_arrival: str


FROM_EVENTS = Counting(TOTALS, earliest_arrival_after("s.seen"))

_QUANTITIES = f"""
    SELECT w.index, trim_scale(round(coalesce({{quantity}}, 0), {QUANTITY_PLACES}))
    FROM json_to_recordset(%s) AS w (
        index integer, subscription text, meter text, start timestamptz, until timestamptz,
        full_seconds numeric, watermark bigint, cut timestamptz)
"""


def read_quantities(
    connection: Connection, windows: Sequence[Window], counting: Counting = FROM_EVENTS
) -> list[Decimal]:
    """One quantity for each window, in the same order."""
    by_aggregation: dict[str, list[dict[str, object]]] = defaultdict(list)
    for index, window in enumerate(windows):
        by_aggregation[window.aggregation].append(
            {
                "index": index,
                "subscription": window.subscription,
                "meter": window.meter,
                "start": window.start,
                "until": window.end,
                "full_seconds": window.full_seconds,
                "watermark": window.watermark,
                "cut": window.end if window.is_cut else None,
            }
        )
    quantities: dict[int, Decimal] = {}
    for aggregation, rows in by_aggregation.items():
        quantity = f"({counting.totals[aggregation]})"
        if aggregation == "average":
            # Left to itself, division keeps only 16 significant digits.
            quantity = f"round({quantity}, 30) / w.full_seconds"
        query = _QUANTITIES.format(quantity=quantity)
        cursor = connection.cursor(row_factory=tuple_row)
        quantities.update(cursor.execute(query, [as_json(rows)]).fetchall())
    return [quantities[index] for index in range(len(windows))]
