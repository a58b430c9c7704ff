"""Keeping the tallies of busy subscriptions up to date. Skipping it only makes reading slower."""

import logging
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.failures import first_line, is_outage
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription
from onerater.usage.busy import busy_subscriptions
from onerater.usage.measuring import periods_to_reopen
from onerater.usage.periods import UsagePeriod, close_running_periods
from onerater.usage.pricing import meters_ever_priced, price_period
from onerater.usage.quantities import WITHIN
from onerater.usage.tallies import ARRIVED, FROM_TALLIES, HOLDS, LEVELS, SAME_KEY
from onerater.usage.watermark import read_watermark

# Sooner if a new sample shows that thousands of events have arrived.
_REFRESH_AFTER = timedelta(minutes=1)
# A period that has ended is shown again whenever late usage arrives for it.
_KEPT_UNUSED = timedelta(days=31)
# A level's tally stops this many readings short, so that slight disorder does not spoil it.
_READINGS_LEFT_OUT = 1_000

_WINDOW = """(SELECT %(subscription)s::text AS subscription, %(meter)s::text AS meter,
    %(start)s AS start, %(until)s AS until, %(watermark)s::bigint AS watermark,
    %(cut)s::timestamptz AS cut) w"""

_LEVEL_UNTIL = f"""
    SELECT (SELECT e.time FROM {WITHIN} ORDER BY e.time DESC OFFSET %(left_out)s LIMIT 1)
    FROM {_WINDOW}
"""

_DISCARD_SPOILT = f"""
    DELETE FROM usage_tallies t USING {_WINDOW} WHERE {SAME_KEY} AND NOT (SELECT {{holds}})
"""

_STORE = f"""
    INSERT INTO usage_tallies
        (subscription, meter, period_start, aggregation, until, watermark, total, tallied_at, cut)
    SELECT w.subscription, w.meter, w.start, %(aggregation)s, w.until, w.watermark,
           coalesce(({{total}}), 0), %(now)s, coalesce(w.cut, 'infinity')
    FROM {_WINDOW}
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
    FROM stored, {_WINDOW} LEFT JOIN usage_tallies t ON {SAME_KEY}, LATERAL (
        SELECT e.label FROM {ARRIVED} UNION ALL SELECT e.label FROM {WITHIN} AND t.id IS NULL) e
    WHERE e.label IS NOT NULL ORDER BY 2
    ON CONFLICT DO NOTHING
"""

_log = logging.getLogger(__name__)


def update_tallies(engine: Engine) -> None:
    now = engine.now()
    with engine.db.connection() as connection:
        connection.execute("DELETE FROM usage_tallies WHERE tallied_at < %s", [now - _KEPT_UNUSED])
        busy = busy_subscriptions(connection, now)
        recent = "SELECT subscription, watermark FROM usage_tally_arrivals WHERE tallied_at > %s"
        tallied = dict(connection.execute(recent, [now - _REFRESH_AFTER]).fetchall())
    for name in [name for name, seq in busy.items() if tallied.get(name, 0) < seq]:
        try:
            tally_subscription(engine, name)
        except Exception as error:
            if is_outage(error):
                raise
            _log.warning("Could not tally the usage of %r: %s", name, first_line(error))


def tally_subscription(
    engine: Engine, subscription_id: str, readings_left_out: int = _READINGS_LEFT_OUT
) -> None:
    """Each period that usage so far would count: those running, and those with late usage."""
    with engine.db.connection() as connection:
        watermark, now = read_watermark(connection), engine.now()
        common = {"subscription": subscription_id, "watermark": watermark, "now": now}
        with connection.transaction():
            use_indexes(connection)
            lock = "SELECT pg_advisory_xact_lock(1869505970, hashtext(%(subscription)s))"
            connection.execute(lock, common)
            connection.execute(_STORE_ARRIVALS, common)
            book = load_price_book(connection)
            subscription = load_subscription(connection, subscription_id)
            running = close_running_periods(subscription, book, now)
            late = periods_to_reopen(connection, [subscription], running, watermark, FROM_TALLIES)
            for period in (*late, *running):
                for window in _windows(subscription, book, period):
                    aggregation = book.meters[window["meter"]].aggregation
                    _tally(connection, aggregation, window | common, readings_left_out)


def _windows(
    subscription: Subscription, book: PriceBook, period: UsagePeriod
) -> Iterator[dict[str, Any]]:
    """Each meter over the whole period, and up to each change of plan in it."""
    prices = price_period(subscription, book, period.start, period.end).prices
    for meter in meters_ever_priced(subscription, book):
        for cut in (*(stretch.until for stretch in prices.get(meter, [])[:-1]), None):
            yield {"meter": meter, "start": period.start, "until": cut or period.end, "cut": cut}


def _tally(
    connection: Connection, aggregation: str, window: dict[str, Any], readings_left_out: int
) -> None:
    window |= {"aggregation": aggregation, "left_out": readings_left_out}
    if aggregation in LEVELS:
        [(window["until"],)] = connection.execute(_LEVEL_UNTIL, window)
    if aggregation in HOLDS and window["until"]:
        connection.execute(_DISCARD_SPOILT.format(holds=HOLDS[aggregation]), window)
        store = _STORE_WITH_LABELS if aggregation == "unique" else _STORE
        connection.execute(store.format(total=FROM_TALLIES.totals[aggregation]), window)
