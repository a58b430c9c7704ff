"""`rate_tallies`: as `usage_tallies`, but with a total for each of a meter's rates.

Only sums and counts have them. Levels and distinct values are counted from their events.
"""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from hashlib import sha256

from onerater.catalog.aggregations import AGGREGATIONS, Aggregation
from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.usage.store.events.groups import Grouping, by_rate, group_totals, read_groups
from onerater.usage.store.events.quantities import Window
from onerater.usage.store.usage_tallies import ARRIVED, WINDOW, is_valid, window_parameters

_STORE = f"""
    INSERT INTO rate_tallies
    SELECT w.subscription, w.meter, w.start, w.until, %(digest)s, %(aggregation)s, w.watermark,
           (SELECT coalesce(jsonb_object_agg(grp, total), jsonb_build_object())
            FROM ({{totals}}) g (grp, total)),
           %(now)s
    FROM {WINDOW}
    ON CONFLICT (subscription, meter, period_start, until, rates) DO UPDATE
    SET (aggregation, watermark, totals, tallied_at)
        = (excluded.aggregation, excluded.watermark, excluded.totals, excluded.tallied_at)
"""


def read_tallied_rates(
    connection: Connection, windows: Sequence[Window], keys: Sequence[str]
) -> list[dict[str, Decimal]]:
    """Returns each window's quantities by rate. The windows must share their aggregation."""
    aggregation, grouping = windows[0].aggregation, _by_rate(keys)
    totals = _totals(aggregation, grouping) if _adds_up(aggregation) else None
    return read_groups(connection, windows, grouping, totals=totals)


def store_rate_tally(
    connection: Connection, window: Window, keys: Sequence[str], now: datetime
) -> None:
    """Tallies the window, building on the tally before unless that is spoilt."""
    if _adds_up(window.aggregation):
        grouping = _by_rate(keys)
        query = _STORE.format(totals=_totals(window.aggregation, grouping))
        connection.execute(query, {**window_parameters(window), **grouping.parameters, "now": now})


def discard_rate_tallies_before(connection: Connection, instant: datetime) -> None:
    connection.execute("DELETE FROM rate_tallies WHERE tallied_at < %s", [instant])


def _adds_up(aggregation: Aggregation) -> bool:
    rule = AGGREGATIONS[aggregation]
    return not (rule.is_level or rule.is_distinct)


def _by_rate(keys: Sequence[str]) -> Grouping:
    name, parameters = by_rate(keys)
    return Grouping(name, {**parameters, "digest": sha256(as_json(keys).encode()).digest()})


def _totals(aggregation: Aggregation, grouping: Grouping) -> str:
    """Builds the query that adds later arrivals to the tally, or else counts in full."""
    return f"""
        WITH t AS MATERIALIZED (
            SELECT * FROM rate_tallies t
            WHERE (t.subscription, t.meter, t.period_start, t.until, t.rates)
                = (w.subscription, w.meter, w.start, w.until, %(digest)s)
              AND (SELECT {is_valid(aggregation)}))
        SELECT grp, sum(total) FROM (
            SELECT key COLLATE "C", value::numeric FROM t, jsonb_each_text(t.totals)
            UNION ALL
            SELECT since.* FROM t, LATERAL ({group_totals(aggregation, grouping, ARRIVED)}) since
            UNION ALL
            SELECT * FROM ({group_totals(aggregation, grouping)}) in_full
            WHERE NOT EXISTS (SELECT FROM t)) parts (grp, total)
        GROUP BY 1"""
