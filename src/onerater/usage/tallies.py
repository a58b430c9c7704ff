"""Reading the running totals of busy subscriptions, which spare usage so far a full count.

They are only ever shown: billing counts the events themselves. A reader adds what came since the
tally, or recounts if something since has changed what the tally covers.
"""

from onerater.usage.quantities import FROM_EVENTS, TOTALS, Counting, earliest_arrival_after

# Everything here is SQL about a window `w` and its tally `t`.
SAME_KEY = """(t.subscription, t.meter, t.period_start, t.cut)
    = (w.subscription, w.meter, w.start, coalesce(w.cut, 'infinity'))"""
_SINCE = "subscription = t.subscription AND seq > t.watermark AND seq <= w.watermark"
_NO_VOID = f"NOT EXISTS (SELECT FROM event_voids WHERE {_SINCE} AND time <= t.until)"


def _arrived(when: str) -> str:
    # OFFSET keeps the planner on the index by arrival.
    return f"(SELECT * FROM events WHERE {_SINCE} AND {when} OFFSET 0) e WHERE e.meter = w.meter"


# A counter's tally spans its period, and takes later arrivals in any order.
_COUNTER_HOLDS = "t.until = w.until"
ARRIVED = _arrived("time >= w.start AND time < w.until")
_NEW_LABELS = f"""
    SELECT count(e.label) FROM (SELECT DISTINCT e.label FROM {ARRIVED}) e
    WHERE (SELECT true FROM usage_tally_labels l WHERE (l.tally, l.label) = (t.id, e.label)) IS NULL
"""

# A level's tally spans the time up to `until`, and holds while no reading arrives for that time.
LEVELS = ("peak", "average")
_LEVEL_HOLDS = f"t.until <= w.until AND NOT EXISTS (SELECT FROM {_arrived('time <= t.until')})"
_REST = """(SELECT w.subscription, w.meter, t.until AS start, w.until, w.watermark) w
    WHERE w.start < w.until"""

# When the tally holds, and the window's total if it does. The latest reading needs no tally.
_RULES = {
    "sum": (_COUNTER_HOLDS, f"t.total + (SELECT coalesce(sum(e.value), 0) FROM {ARRIVED})"),
    "count": (_COUNTER_HOLDS, f"t.total + (SELECT count(*) FROM {ARRIVED})"),
    "unique": (_COUNTER_HOLDS, f"t.total + ({_NEW_LABELS})"),
    "peak": (_LEVEL_HOLDS, f"greatest(t.total, (SELECT ({TOTALS['peak']}) FROM {_REST}))"),
    "average": (
        _LEVEL_HOLDS,
        f"t.total + coalesce((SELECT ({TOTALS['average']}) FROM {_REST}), 0)",
    ),
}

HOLDS = {
    name: f"t.aggregation = '{name}' AND t.watermark <= w.watermark AND {_NO_VOID} AND {holds}"
    for name, (holds, _) in _RULES.items()
}

_TOTALS = TOTALS | {
    name: f"""SELECT coalesce(
        (SELECT {total} FROM usage_tallies t WHERE {SAME_KEY} AND (SELECT {HOLDS[name]})),
        ({TOTALS[name]}))"""
    for name, (_, total) in _RULES.items()
}

_EARLIEST_ARRIVAL = f"""SELECT coalesce(
    (SELECT least(a.earliest, ({earliest_arrival_after("a.watermark")}), 'infinity')
     FROM usage_tally_arrivals a
     WHERE a.subscription = s.id AND a.seen = s.seen AND a.watermark <= s.watermark),
    ({FROM_EVENTS.earliest_arrival}))"""

FROM_TALLIES = Counting(_TOTALS, _EARLIEST_ARRIVAL)
