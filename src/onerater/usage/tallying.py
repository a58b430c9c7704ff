"""Keeping the tallies of busy subscriptions up to date. Skipping it only makes reading slower."""

from datetime import timedelta
from typing import Any

from onerater.catalog.pricebook import load_price_book
from onerater.db.bulk import use_indexes
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.subscriptions.model import load_subscription
from onerater.usage.busy import busy_subscriptions
from onerater.usage.periods import close_running_periods
from onerater.usage.pricing import meters_ever_priced
from onerater.usage.quantities import WITHIN
from onerater.usage.tallies import ARRIVED, HOLDS, LEVELS, SAME_KEY, TOTALS_FROM_TALLIES
from onerater.usage.watermark import read_watermark

# Sooner if a new sample shows that thousands of events have arrived.
_REFRESH_AFTER = timedelta(minutes=1)
# A period that has ended is shown again whenever late usage arrives for it.
_KEPT_AFTER_END = timedelta(days=31)
# A level's tally stops this many readings short, so that slight disorder does not spoil it.
_READINGS_LEFT_OUT = 1_000

_WINDOW = """(SELECT %(subscription)s::text AS subscription, %(meter)s::text AS meter,
    %(start)s AS start, %(until)s AS until, %(watermark)s::bigint AS watermark) w"""

_LEVEL_UNTIL = f"""
    SELECT (SELECT e.time FROM {WITHIN} ORDER BY e.time DESC OFFSET %(left_out)s LIMIT 1)
    FROM {_WINDOW}
"""

_DISCARD_SPOILT = f"""
    DELETE FROM usage_tallies t USING {_WINDOW} WHERE {SAME_KEY} AND NOT (SELECT {{holds}})
"""

_STORE = f"""
    INSERT INTO usage_tallies (subscription, meter, period_start, period_end, aggregation,
                               until, watermark, total, tallied_at)
    SELECT w.subscription, w.meter, w.start, %(end)s, %(aggregation)s,
           w.until, w.watermark, coalesce(({{total}}), 0), %(now)s
    FROM {_WINDOW}
    ON CONFLICT (subscription, meter, period_start) DO UPDATE
    SET (period_end, until, watermark, total, tallied_at) = (excluded.period_end, excluded.until,
        excluded.watermark, excluded.total, excluded.tallied_at)
"""

# One statement, so that `t` and the labels counted against are both as they were before it.
_STORE_WITH_LABELS = f"""
    WITH stored AS ({_STORE} RETURNING id)
    INSERT INTO usage_tally_labels
    SELECT DISTINCT stored.id, e.label
    FROM stored, {_WINDOW} LEFT JOIN usage_tallies t ON {SAME_KEY}, LATERAL (
        SELECT e.label FROM {ARRIVED} UNION ALL SELECT e.label FROM {WITHIN} AND t.id IS NULL) e
    WHERE e.label IS NOT NULL ORDER BY 2
    ON CONFLICT DO NOTHING
"""


def update_tallies(engine: Engine) -> None:
    now = engine.now()
    with engine.db.connection() as connection:
        ended = now - _KEPT_AFTER_END
        connection.execute("DELETE FROM usage_tallies WHERE period_end < %s", [ended])
        busy = busy_subscriptions(connection, now)
        recent = (
            "SELECT subscription, watermark FROM usage_tallies WHERE tallied_at > %s ORDER BY 2"
        )
        tallied = dict(connection.execute(recent, [now - _REFRESH_AFTER]).fetchall())
    for subscription_id, seq in busy.items():
        if tallied.get(subscription_id, 0) < seq:
            tally_subscription(engine, subscription_id)


def tally_subscription(
    engine: Engine, subscription_id: str, readings_left_out: int = _READINGS_LEFT_OUT
) -> None:
    with engine.db.connection() as connection:
        watermark, now = read_watermark(connection), engine.now()
        with connection.transaction():
            use_indexes(connection)
            connection.execute(
                "SELECT pg_advisory_xact_lock(1869505970, hashtext(%s))", [subscription_id]
            )
            book = load_price_book(connection)
            subscription = load_subscription(connection, subscription_id)
            for period in close_running_periods(subscription, book, now):
                for meter in meters_ever_priced(subscription, book):
                    window = {
                        "subscription": subscription_id,
                        "meter": meter,
                        "aggregation": book.meters[meter].aggregation,
                        "start": period.start,
                        "end": period.end,
                        "until": period.end,
                        "watermark": watermark,
                        "left_out": readings_left_out,
                        "now": now,
                    }
                    _tally(connection, window)


def _tally(connection: Connection, window: dict[str, Any]) -> None:
    aggregation = window["aggregation"]
    if aggregation in LEVELS:
        [(window["until"],)] = connection.execute(_LEVEL_UNTIL, window)
    if aggregation in HOLDS and window["until"]:
        connection.execute(_DISCARD_SPOILT.format(holds=HOLDS[aggregation]), window)
        store = _STORE_WITH_LABELS if aggregation == "unique" else _STORE
        connection.execute(store.format(total=TOTALS_FROM_TALLIES[aggregation]), window)
