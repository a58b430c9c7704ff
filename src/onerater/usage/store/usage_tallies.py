"""`usage_tallies`, with its labels and arrivals: running totals of busy subscriptions.

They spare usage so far a full count, and are only ever shown: billing counts the events themselves.
A reader adds what came since the tally, or recounts if something has changed what the tally covers.
"""

from datetime import datetime
from typing import NamedTuple

from onerater.catalog.aggregations import AGGREGATIONS, Aggregation
from onerater.core.db.locks import LockFamily
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_value
from onerater.usage.store.events.arrivals import earliest_arrival_after
from onerater.usage.store.events.quantities import (
    FROM_EVENTS,
    WITHIN,
    Counting,
    Window,
    total_query,
)

# Everything here is SQL about a window `w` and its tally `t`.
_SAME_KEY = """(t.subscription, t.meter, t.period_start, t.cut)
    = (w.subscription, w.meter, w.start, coalesce(w.cut, 'infinity'))"""
_SINCE = "subscription = t.subscription AND seq > t.watermark AND seq <= w.watermark"
_NO_VOID = f"NOT EXISTS (SELECT FROM event_voids WHERE {_SINCE} AND time <= t.until)"


def _arrived(when: str) -> str:
    # OFFSET keeps the planner on the index by arrival.
    return f"(SELECT * FROM events WHERE {_SINCE} AND {when} OFFSET 0) e WHERE e.meter = w.meter"


ARRIVED = _arrived("time >= w.start AND time < w.until")
_NEW_LABELS = f"""
    (SELECT DISTINCT e.label FROM {ARRIVED}) e
    WHERE (SELECT true FROM usage_tally_labels l WHERE (l.tally, l.label) = (t.id, e.label)) IS NULL
"""
_REST = """(SELECT w.subscription, w.meter, t.until AS start, w.until, w.watermark) w
    WHERE w.start < w.until"""


def is_valid(aggregation: Aggregation) -> str:
    """Builds the condition that the tally can be built on."""
    if AGGREGATIONS[aggregation].is_level:
        # It spans the time up to `until`, and is spoilt by a reading that arrives for that time.
        spans = f"t.until <= w.until AND NOT EXISTS (SELECT FROM {_arrived('time <= t.until')})"
    else:
        # It spans its period, and takes later arrivals in any order.
        spans = "t.until = w.until"
    return f"""t.aggregation = '{aggregation}' AND t.watermark <= w.watermark
        AND {_NO_VOID} AND {spans}"""


def _total_from_tally(aggregation: Aggregation) -> str:
    """Builds the query that joins the tally to what it does not cover, or else counts in full."""
    rule, in_full = AGGREGATIONS[aggregation], total_query(aggregation)
    if rule.joining is None:
        return in_full
    if rule.is_level:
        rest = f"SELECT ({in_full}) FROM {_REST}"
    else:
        rest = total_query(aggregation, _NEW_LABELS if rule.is_distinct else ARRIVED)
    joined = rule.joining.of_two.format("t.total", f"coalesce(({rest}), 0)")
    return f"""SELECT coalesce(
        (SELECT {joined} FROM usage_tallies t
         WHERE {_SAME_KEY} AND (SELECT {is_valid(aggregation)})),
        ({in_full}))"""


_EARLIEST_ARRIVAL = f"""SELECT coalesce(
    (SELECT least(a.earliest, ({earliest_arrival_after("a.watermark")}), 'infinity')
     FROM usage_tally_arrivals a
     WHERE a.subscription = s.id AND a.seen = s.seen AND a.watermark <= s.watermark),
    ({FROM_EVENTS.earliest_arrival}))"""

FROM_TALLIES = Counting(
    {name: _total_from_tally(name) for name in AGGREGATIONS}, _EARLIEST_ARRIVAL, reads_tallies=True
)

WINDOW = """(SELECT %(subscription)s::text AS subscription, %(meter)s::text AS meter,
    %(start)s AS start, %(until)s AS until, %(watermark)s::bigint AS watermark,
    %(cut)s::timestamptz AS cut) w"""

_LEVEL_UNTIL = f"""
    SELECT (SELECT e.time FROM {WITHIN} ORDER BY e.time DESC OFFSET %(left_out)s LIMIT 1)
    FROM {WINDOW}
"""

_DISCARD_SPOILT = f"""
    DELETE FROM usage_tallies t USING {WINDOW} WHERE {_SAME_KEY} AND NOT (SELECT {{is_valid}})
"""

_STORE = f"""
    INSERT INTO usage_tallies
        (subscription, meter, period_start, aggregation, until, watermark, total, tallied_at, cut)
    SELECT w.subscription, w.meter, w.start, %(aggregation)s, w.until, w.watermark,
           coalesce(({{total}}), 0), %(now)s, coalesce(w.cut, 'infinity')
    FROM {WINDOW}
    ON CONFLICT (subscription, meter, period_start, cut) DO UPDATE
    SET (until, watermark, total, tallied_at)
        = (excluded.until, excluded.watermark, excluded.total, excluded.tallied_at)
"""

_STORE_ARRIVALS = f"""
    INSERT INTO usage_tally_arrivals
    SELECT s.id, s.seen, s.watermark, ({FROM_TALLIES.earliest_arrival}), %(now)s
    FROM (SELECT id, usage_watermark AS seen, %(watermark)s::bigint AS watermark
          FROM subscriptions WHERE id = %(subscription)s AND usage_watermark <= %(watermark)s) s
    ON CONFLICT (subscription) DO UPDATE SET (seen, watermark, earliest, tallied_at)
        = (excluded.seen, excluded.watermark, excluded.earliest, excluded.tallied_at)
"""

# One statement, so that `t` and the labels counted against are both as they were before it.
_STORE_WITH_LABELS = f"""
    WITH stored AS ({_STORE} RETURNING id)
    INSERT INTO usage_tally_labels
    SELECT DISTINCT stored.id, e.label
    FROM stored, {WINDOW} LEFT JOIN usage_tallies t ON {_SAME_KEY}, LATERAL (
        SELECT e.label FROM {ARRIVED} UNION ALL SELECT e.label FROM {WITHIN} AND t.id IS NULL) e
    WHERE e.label IS NOT NULL ORDER BY 2
    ON CONFLICT DO NOTHING
"""


class _Tallied(NamedTuple):
    subscription: str
    watermark: int


def lock_tallies(connection: Connection, subscription: str) -> None:
    lock = f"SELECT pg_advisory_xact_lock({LockFamily.TALLY:d}, hashtext(%s))"
    connection.execute(lock, [subscription])


def store_arrivals(
    connection: Connection, subscription: str, watermark: int, now: datetime
) -> None:
    """Notes the earliest time among the events that have arrived since it was last rated."""
    parameters = {"subscription": subscription, "watermark": watermark, "now": now}
    connection.execute(_STORE_ARRIVALS, parameters)


def store_tally(connection: Connection, window: Window, until: datetime, now: datetime) -> None:
    """Tallies the window up to `until`, building on the tally before unless that is spoilt."""
    aggregation = window.aggregation
    parameters = window_parameters(window) | {"until": until, "now": now}
    connection.execute(_DISCARD_SPOILT.format(is_valid=is_valid(aggregation)), parameters)
    store = _STORE_WITH_LABELS if AGGREGATIONS[aggregation].is_distinct else _STORE
    connection.execute(store.format(total=FROM_TALLIES.totals[aggregation]), parameters)


def discard_tallies_before(connection: Connection, instant: datetime) -> None:
    connection.execute("DELETE FROM usage_tallies WHERE tallied_at < %s", [instant])


def watermarks_tallied_since(connection: Connection, instant: datetime) -> dict[str, int]:
    query = "SELECT subscription, watermark FROM usage_tally_arrivals WHERE tallied_at > %s"
    return dict(fetch_all(connection, _Tallied, query, [instant]))


def time_of_reading(connection: Connection, window: Window, left_out: int) -> datetime | None:
    """Returns the time of the window's last reading but `left_out`, if it has so many."""
    parameters = window_parameters(window) | {"left_out": left_out}
    return find_value(connection, datetime, _LEVEL_UNTIL, parameters)


def window_parameters(window: Window) -> dict[str, object]:
    return window._asdict() | {"until": window.end, "cut": window.end if window.is_cut else None}
