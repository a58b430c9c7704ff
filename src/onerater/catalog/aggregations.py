"""The aggregations: every way in which a meter makes one quantity of a period's events.

Billing, usage so far and `explain` all build their queries from this table. The audit and the
simulation's model each have their own copy on purpose, so a new aggregation goes there too.
"""

from typing import Literal, NamedTuple

Aggregation = Literal["sum", "count", "unique", "peak", "latest", "average"]


class Joining(NamedTuple):
    """How the totals of parts give the total of the whole, in SQL."""

    of_two: str
    of_many: str


_ADDED = Joining("{} + {}", "sum({})")
_HIGHEST = Joining("greatest({}, {})", "max({})")


class Rule(NamedTuple):
    # A query for the total of a window of time `w`; null counts as zero. It reads one of these:
    #   {events}        the window's events `e`, each with its `value` or `label`
    #   {levels}        the `time` and `value` of the level carried in, and of each change to it
    #   {last_reading}  itself a query, for the last value before `w.until`
    total: str
    # The same for each group `grp` of the events, as rows of group and total. Each group has its
    # own levels, and {last_readings} is a query for each group's last value.
    of_groups: str
    # How `explain` says it. It may name the number of {events} or {readings}.
    wording: str
    # Without one, the whole window is always read, and no tally of it is kept.
    joining: Joining | None = None
    # What an event's value must be.
    value: Literal["number", "optional number", "label"] = "number"
    # A reading stands until the next, across periods. Other meters restart at zero.
    is_level: bool = False
    # A label counts once however often it occurs, so parts join only if they share none.
    is_distinct: bool = False
    # The quantity is the total divided by the period's seconds.
    is_per_second: bool = False
    # False for one figure for the whole period, which plans cannot price in turn.
    has_running_total: bool = True


AGGREGATIONS: dict[Aggregation, Rule] = {
    "sum": Rule(
        "SELECT sum(e.value) FROM {events}",
        "SELECT e.grp, sum(e.value) FROM {events} GROUP BY 1",
        "the total of {events}",
        _ADDED,
    ),
    "count": Rule(
        "SELECT count(*) FROM {events}",
        "SELECT e.grp, count(*) FROM {events} GROUP BY 1",
        "the number of events",
        _ADDED,
        value="optional number",
    ),
    "unique": Rule(
        "SELECT count(DISTINCT e.label) FROM {events}",
        "SELECT e.grp, count(DISTINCT e.label) FROM {events} GROUP BY 1",
        "the number of different values in {events}",
        _ADDED,
        value="label",
        is_distinct=True,
    ),
    "peak": Rule(
        "SELECT max(value) FROM {levels}",
        "SELECT grp, max(value) FROM {levels} GROUP BY 1",
        "the highest level, from {readings}",
        _HIGHEST,
        is_level=True,
    ),
    "latest": Rule(
        "{last_reading}",
        "{last_readings}",
        "the last level, from {readings}",
        is_level=True,
        has_running_total=False,
    ),
    "average": Rule(
        """
        SELECT sum(value * seconds) FROM (
            SELECT value, extract(epoch FROM lead(time, 1, w.until) OVER (ORDER BY time) - time)
                   AS seconds
            FROM {levels}) spans""",
        """
        SELECT grp, sum(value * seconds) FROM (
            SELECT grp, value, extract(epoch FROM
                lead(time, 1, w.until) OVER (PARTITION BY grp ORDER BY time) - time) AS seconds
            FROM {levels}) spans GROUP BY 1""",
        "the average level over the whole period, weighted by time, from {readings}",
        _ADDED,
        is_level=True,
        is_per_second=True,
    ),
}
