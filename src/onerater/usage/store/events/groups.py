"""Counting a window's events in groups, by rate or by property, all in one pass."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from psycopg.types.json import Jsonb

from onerater.catalog.aggregations import AGGREGATIONS, Aggregation
from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.rating.rates import NO_RATE, where_of
from onerater.usage.store.events.quantities import (
    QUANTITY_PLACES,
    SEEN,
    WITHIN,
    Window,
    as_quantity,
)


class Grouping(NamedTuple):
    """An SQL expression that names the group of the event `e`, and its parameters."""

    name: str
    parameters: Mapping[str, object]


class _Quantity(NamedTuple):
    position: int
    grp: str
    quantity: Decimal


_QUANTITIES = f"""
    SELECT w.index AS position, g.grp,
           trim_scale(round(coalesce({{quantity}}, 0), {QUANTITY_PLACES})) AS quantity
    FROM json_to_recordset(%(windows)s) AS w (
        index integer, subscription text, meter text, start timestamptz, until timestamptz,
        full_seconds numeric, watermark bigint),
    LATERAL ({{totals}}) g (grp, total)
"""


def by_rate(keys: Iterable[str], prefix: str = "rates") -> Grouping:
    """Groups events by the key of the rate that each takes: the match with the most keys.

    Rates that name the same properties share one tree of their values, so an event costs a look-up
    for each such set of names, however many rates there are.
    """
    trees: dict[tuple[str, ...], dict[str, Any]] = {}
    for key in keys:
        where = where_of(key)
        *path, leaf = where.values()
        branch = trees.setdefault(tuple(where), {})
        for value in path:
            branch = branch.setdefault(value, {})
        branch[leaf] = key
    look_ups, parameters = [], dict[str, object]()
    for number, names in enumerate(sorted(trees, key=len, reverse=True)):
        tree = f"{prefix}_{number}"
        values = _values_of(names, tree)
        parameters |= {tree: Jsonb(trees[names]), **values.parameters}
        look_ups.append(f"%({tree})s #>> ARRAY[{values.name}]")
    return Grouping(f"coalesce({', '.join([*look_ups, repr(NO_RATE)])})", parameters)


def by_rate_in_turn(turns: Sequence[tuple[datetime, Iterable[str]]]) -> Grouping:
    """Groups each event by the rates in force at its time. Each turn is given with its start."""
    name, parameters = by_rate(turns[0][1])
    for number, (start, keys) in enumerate(turns[1:]):
        later = by_rate(keys, f"turn_{number}")
        name = f"CASE WHEN e.time >= %(turn_{number})s THEN {later.name} ELSE {name} END"
        parameters = {**parameters, **later.parameters, f"turn_{number}": start}
    return Grouping(name, parameters)


def by_properties(names: Sequence[str]) -> Grouping:
    """Groups events by a JSON array of their values, with null for one that is absent."""
    values = _values_of(names, "property")
    return values._replace(name=f"to_json(ARRAY[{values.name}])::text")


def group_totals(aggregation: Aggregation, grouping: Grouping, events: str = WITHIN) -> str:
    """Builds the query for each group's total in the window `w`, or a counter's in `events`."""
    seen = _with_groups(SEEN, grouping)
    return AGGREGATIONS[aggregation].of_groups.format(
        events=_with_groups(events, grouping),
        levels=_levels(seen),
        last_readings=_last_readings(seen, "e.time < w.until"),
    )


def read_groups(
    connection: Connection,
    windows: Sequence[Window],
    grouping: Grouping,
    limit: int | None = None,
    *,
    totals: str | None = None,
) -> list[dict[str, Decimal]]:
    """Returns each window's quantities by group. The windows must share their aggregation.

    With a limit, only so many of the greatest are returned, of all windows together. `totals` is a
    query to use in place of `group_totals`.
    """
    aggregation = windows[0].aggregation
    totals = totals or group_totals(aggregation, grouping)
    quantity = as_quantity(aggregation, "g.total", "w.full_seconds")
    query = _QUANTITIES.format(quantity=quantity, totals=totals)
    if limit is not None:
        query += f"ORDER BY quantity DESC, grp LIMIT {limit:d}"
    rows = (w._asdict() | {"index": index, "until": w.end} for index, w in enumerate(windows))
    parameters = {**grouping.parameters, "windows": as_json(rows)}
    quantities: list[dict[str, Decimal]] = [{} for _ in windows]
    for row in fetch_all(connection, _Quantity, query, parameters):
        quantities[row.position][row.grp] = row.quantity
    return quantities


def _with_groups(events: str, grouping: Grouping) -> str:
    return f'(SELECT e.*, ({grouping.name}) COLLATE "C" AS grp FROM {events}) e'


def _values_of(names: Sequence[str], prefix: str) -> Grouping:
    parameters = {f"{prefix}_name_{number}": name for number, name in enumerate(names)}
    values = ", ".join(f"e.properties ->> %({each})s::text" for each in parameters)
    return Grouping(values, parameters)


def _last_readings(seen: str, condition: str) -> str:
    """Builds the query for each group's last value. At equal times the greater event id wins."""
    return f"""
        SELECT last.grp, (SELECT e.value FROM {seen} WHERE e.time = last.time AND e.grp = last.grp
                          ORDER BY e.id DESC LIMIT 1) AS value
        FROM (SELECT e.grp, max(e.time) AS time FROM {seen} WHERE {condition} GROUP BY 1) last"""


def _levels(seen: str) -> str:
    """Builds the FROM item of the level that each group carries in, and of each change."""
    return f"""(
        SELECT grp, w.start AS time, value FROM ({_last_readings(seen, "e.time <= w.start")}) first
        UNION ALL
        (SELECT DISTINCT ON (e.grp, e.time) e.grp, e.time, e.value FROM {seen}
         WHERE e.time > w.start AND e.time < w.until ORDER BY e.grp, e.time, e.id DESC)
    ) levels"""
