"""The events behind a measurement: counted by day, compared with the part before, and listed."""

from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from onerater.catalog.aggregations import AGGREGATIONS
from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column, fetch_one
from onerater.usage.store.events.groups import Grouping
from onerater.usage.store.events.quantities import QUANTITY_PLACES, Window, as_quantity, total_query

_DAYS = f"""
    WITH days AS MATERIALIZED (
        SELECT w.day, extract(epoch FROM w.until - w.start) AS seconds,
               coalesce(({{total}}), 0) AS total
        FROM (SELECT *, %(subscription)s::text AS subscription, %(meter)s::text AS meter,
                     %(watermark)s::bigint AS watermark
              FROM json_to_recordset(%(days)s) AS d (day date, start timestamptz, until timestamptz)
             ) w)
    SELECT day, round({{daily}}, {QUANTITY_PLACES}) AS quantity,
           round({{whole}}, {QUANTITY_PLACES}) AS whole
    FROM days ORDER BY day
"""
_WHOLE_WINDOW = """(
    SELECT %(subscription)s::text, %(meter)s::text, %(watermark)s::bigint, %(start)s, %(end)s
) w (subscription, meter, watermark, start, until)"""

_SEEN = "events_seen(%(subscription)s, %(meter)s, %(watermark)s) e"
_COLUMNS = "id, time, coalesce(label, trim_scale(value)::text) AS value, properties, received_at"
_IS_NEW = "seq > coalesce(%(seen_before)s::bigint, 0)"
_WITHIN = "time >= %(start)s AND time < %(end)s"
_EARLIER = f"FROM {_SEEN} WHERE %(is_level)s AND time < %(start)s"
_LAST = "ORDER BY time DESC, id DESC LIMIT 1"
_WITHDRAWN = f"""
    FROM events_seen(%(subscription)s, %(meter)s, %(seen_before)s::bigint) e
    WHERE %(seen_before)s::bigint IS NOT NULL AND {_WITHIN} AND seq IN (
        SELECT event FROM event_voids WHERE subscription = %(subscription)s
          AND seq > %(seen_before)s::bigint AND seq <= %(watermark)s)
"""
_EVENTS_BEHIND = f"""
    (SELECT {_COLUMNS}, 'carried_in' AS role, {_IS_NEW} AS is_new {_EARLIER} AND {{only}} {_LAST})
    UNION ALL SELECT {_COLUMNS}, 'counted', {_IS_NEW} FROM {_SEEN} WHERE {_WITHIN} AND {{only}}
    UNION ALL SELECT {_COLUMNS}, 'withdrawn', true {_WITHDRAWN} AND {{only}}
"""
_COUNTS = f"""
    SELECT count(*) AS events, count(*) FILTER (WHERE {_IS_NEW}) AS new_events,
           (SELECT count(*) {_WITHDRAWN}) AS withdrawn_events,
           (SELECT trim_scale(value)::text {_EARLIER} {_LAST}) AS carried_in
    FROM {_SEEN} WHERE {_WITHIN}
"""
_COUNTS_BY_GROUP = f"""
    SELECT grp, coalesce(events, 0) AS events, coalesce(new_events, 0) AS new_events,
           coalesce(withdrawn_events, 0) AS withdrawn_events, carried_in
    FROM (SELECT {{group}} AS grp, count(*) AS events,
                 count(*) FILTER (WHERE {_IS_NEW}) AS new_events
          FROM {_SEEN} WHERE {_WITHIN} GROUP BY 1) counted
    FULL JOIN (SELECT {{group}} AS grp, count(*) AS withdrawn_events {_WITHDRAWN} GROUP BY 1) w
        USING (grp)
    FULL JOIN (SELECT DISTINCT ON (1) {{group}} AS grp, trim_scale(value)::text AS carried_in
               {_EARLIER} ORDER BY 1, time DESC, id DESC) c USING (grp)
"""
_PROPERTY_NAMES = f"""
    SELECT jsonb_object_keys(properties) FROM ({_EVENTS_BEHIND.format(only="true")}) e
    GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT %(limit)s
"""


class Day(NamedTuple):
    day: date
    start: datetime
    until: datetime

    @property
    def seconds(self) -> Decimal:
        return Decimal((self.until - self.start) // datetime.resolution).scaleb(-6)


class CountedDay(NamedTuple):
    day: date
    quantity: Decimal
    # The whole window's quantity, which is the same in every row.
    whole: Decimal


class EventCounts(NamedTuple):
    events: int
    new_events: int
    withdrawn_events: int
    carried_in: str | None


class _GroupCounts(NamedTuple):
    grp: str
    events: int
    new_events: int
    withdrawn_events: int
    carried_in: str | None


class EventBehind(NamedTuple):
    id: str
    time: datetime
    value: str | None
    properties: dict[str, str] | None
    received_at: datetime
    role: Literal["carried_in", "counted", "withdrawn"]
    is_new: bool


def count_by_day(connection: Connection, window: Window, days: Iterable[Day]) -> list[CountedDay]:
    """Counts each day of the window, and the whole from its days where their totals join."""
    aggregation = window.aggregation
    rule, total = AGGREGATIONS[aggregation], total_query(aggregation)
    if rule.joining and not rule.is_distinct:
        # Days are joined before any rounding.
        whole = f"(SELECT {rule.joining.of_many.format('total')} FROM days)"
    else:
        whole = f"(SELECT coalesce(({total}), 0) FROM {_WHOLE_WINDOW})"
    query = _DAYS.format(
        total=total,
        daily=as_quantity(aggregation, "total", "seconds"),
        whole=as_quantity(aggregation, whole, "%(full_seconds)s"),
    )
    parameters = window._asdict() | {"days": as_json(day._asdict() for day in days)}
    return fetch_all(connection, CountedDay, query, parameters, prepare=False)


def count_events(connection: Connection, window: Window, seen_before: int | None) -> EventCounts:
    """Counts the window's events, and what has changed since the watermark `seen_before`."""
    parameters = _parameters(window, seen_before)
    return fetch_one(connection, EventCounts, _COUNTS, parameters, prepare=False)


def count_events_by_group(
    connection: Connection, window: Window, grouping: Grouping, seen_before: int | None
) -> dict[str, EventCounts]:
    query = _COUNTS_BY_GROUP.format(group=grouping.name)
    parameters = {**_parameters(window, seen_before), **grouping.parameters}
    rows = fetch_all(connection, _GroupCounts, query, parameters, prepare=False)
    return {row.grp: EventCounts(*row[1:]) for row in rows}


def property_names(
    connection: Connection, window: Window, seen_before: int | None, limit: int
) -> list[str]:
    """Returns the names of the properties that most of the window's events have."""
    parameters = _parameters(window, seen_before) | {"limit": limit}
    return fetch_column(connection, str, _PROPERTY_NAMES, parameters)


def events_behind(
    connection: Connection,
    window: Window,
    seen_before: int | None,
    after: EventBehind | None,
    limit: int,
    group: tuple[Grouping, str] | None = None,
) -> list[EventBehind]:
    """Returns the next page of the window's events, or of one group's, in order of time."""
    only = f"{group[0].name} = %(group)s" if group else "true"
    query = f"""
        SELECT id, time, value, properties, received_at, role, is_new
        FROM ({_EVENTS_BEHIND.format(only=only)}) e
        WHERE time >= %(time)s::timestamptz AND time <= coalesce((
                  SELECT time FROM {_SEEN}
                  WHERE {_WITHIN} AND time > %(time)s::timestamptz AND {only}
                  ORDER BY time OFFSET {limit:d} LIMIT 1), 'infinity')
          AND (time, id, role) > (%(time)s::timestamptz, %(event)s, %(role)s)
        ORDER BY time, id, role LIMIT {limit:d}
    """
    key = (after.time.isoformat(), after.id, after.role) if after else ("-infinity", "", "")
    parameters = _parameters(window, seen_before)
    parameters.update(zip(("time", "event", "role"), key, strict=True))
    if group:
        parameters |= {**group[0].parameters, "group": group[1]}
    return fetch_all(connection, EventBehind, query, parameters, prepare=False)


def _parameters(window: Window, seen_before: int | None) -> dict[str, object]:
    is_level = AGGREGATIONS[window.aggregation].is_level
    return window._asdict() | {"seen_before": seen_before, "is_level": is_level}
