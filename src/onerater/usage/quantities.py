"""The six aggregations: from the events a watermark sees to one quantity for each period."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from psycopg.rows import tuple_row

from onerater.db.bulk import as_json
from onerater.db.pool import Connection

QUANTITY_PLACES = 12


class Window(NamedTuple):
    aggregation: str
    subscription: str
    meter: str
    start: datetime
    end: datetime
    full_seconds: Decimal
    watermark: int


_SEEN = "events_seen(w.subscription, w.meter, w.watermark) e"
_WITHIN = f"{_SEEN} WHERE e.time >= w.start AND e.time < w.until"
# The level carried in, then each change. At equal times the greater event id wins.
_LEVELS = f"""(
    (SELECT w.start AS time, e.value FROM {_SEEN} WHERE e.time <= w.start
     ORDER BY e.time DESC, e.id DESC LIMIT 1)
    UNION ALL
    (SELECT DISTINCT ON (e.time) e.time, e.value FROM {_SEEN}
     WHERE e.time > w.start AND e.time < w.until ORDER BY e.time DESC, e.id DESC)
) levels"""

_AGGREGATIONS = {
    "sum": f"SELECT sum(e.value) FROM {_WITHIN}",
    "count": f"SELECT count(*) FROM {_WITHIN}",
    "unique": f"SELECT count(DISTINCT e.label) FROM {_WITHIN}",
    "peak": f"SELECT max(value) FROM {_LEVELS}",
    "latest": f"""
        SELECT e.value FROM {_SEEN} WHERE e.time < w.until
        ORDER BY e.time DESC, e.id DESC LIMIT 1""",
    # Left to itself, division keeps only 16 significant digits.
    "average": f"""
        SELECT round(sum(value * seconds), 30) / w.full_seconds FROM (
            SELECT value, extract(epoch FROM lead(time, 1, w.until) OVER (ORDER BY time) - time)
                   AS seconds
            FROM {_LEVELS}) held""",
}

_QUANTITIES = f"""
    SELECT w.index, trim_scale(round(coalesce(({{aggregation}}), 0), {QUANTITY_PLACES}))
    FROM json_to_recordset(%s) AS w (
        index integer, subscription text, meter text, start timestamptz, until timestamptz,
        full_seconds numeric, watermark bigint)
"""


def read_quantities(connection: Connection, windows: Sequence[Window]) -> list[Decimal]:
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
            }
        )
    quantities: dict[int, Decimal] = {}
    for aggregation, rows in by_aggregation.items():
        query = _QUANTITIES.format(aggregation=_AGGREGATIONS[aggregation])
        cursor = connection.cursor(row_factory=tuple_row)
        quantities.update(cursor.execute(query, [as_json(rows)]).fetchall())
    return [quantities[index] for index in range(len(windows))]
