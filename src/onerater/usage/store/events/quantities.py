"""Counting the events that a watermark sees in a window of time, by the meter's aggregation."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.aggregations import AGGREGATIONS, Aggregation
from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.core.db.rows import (
    fetch_all,
)
from onerater.usage.store.events.arrivals import earliest_arrival_after

QUANTITY_PLACES = 12


class Window(NamedTuple):
    """One meter of one subscription over a stretch of time, as a watermark sees it."""

    aggregation: Aggregation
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
    """Builds the query for the last value. At equal times the greater event id wins.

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


def total_query(aggregation: Aggregation, events: str = WITHIN) -> str:
    """Builds the query for the total of the window `w`. A counter can be given other events."""
    return AGGREGATIONS[aggregation].total.format(
        events=events, levels=_LEVELS, last_reading=_last_reading("e.time < w.until")
    )


def as_quantity(aggregation: Aggregation, total: str, seconds: str) -> str:
    """Builds the expression that turns a total into a quantity, which is not yet rounded."""
    # Left to itself, division keeps only 16 significant digits.
    return f"round({total}, 30) / {seconds}" if AGGREGATIONS[aggregation].is_per_second else total


class Counting(NamedTuple):
    """The queries through which a rating reads events."""

    totals: Mapping[Aggregation, str]
    earliest_arrival: str
    reads_tallies: bool = False


FROM_EVENTS = Counting(
    {name: total_query(name) for name in AGGREGATIONS}, earliest_arrival_after("s.seen")
)

_QUANTITIES = f"""
    SELECT w.index AS position,
           trim_scale(round(coalesce({{quantity}}, 0), {QUANTITY_PLACES})) AS quantity
    FROM json_to_recordset(%s) AS w (
        index integer, subscription text, meter text, start timestamptz, until timestamptz,
        full_seconds numeric, watermark bigint, cut timestamptz)
"""


class _Quantity(NamedTuple):
    position: int
    quantity: Decimal


def read_quantities(
    connection: Connection, windows: Sequence[Window], counting: Counting = FROM_EVENTS
) -> list[Decimal]:
    """Returns one quantity for each window, in the same order."""
    by_aggregation: dict[Aggregation, list[dict[str, object]]] = defaultdict(list)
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
        quantity = as_quantity(aggregation, f"({counting.totals[aggregation]})", "w.full_seconds")
        query = _QUANTITIES.format(quantity=quantity)
        quantities.update(fetch_all(connection, _Quantity, query, [as_json(rows)]))
    return [quantities[index] for index in range(len(windows))]
