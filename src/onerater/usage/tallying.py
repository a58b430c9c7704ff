"""Keeping the tallies of busy subscriptions up to date. Skipping it only makes reading slower."""

import logging
from collections.abc import Iterator
from datetime import datetime, timedelta

from onerater.catalog.aggregations import AGGREGATIONS
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.failures import first_line, is_outage
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription
from onerater.usage.measuring import periods_to_reopen, window_of
from onerater.usage.periods import UsagePeriod, close_running_periods
from onerater.usage.pricing import meters_ever_priced, price_period
from onerater.usage.rates import RatedMeter, has_rates, windows_to_count
from onerater.usage.store.events.busy import busy_subscriptions
from onerater.usage.store.events.quantities import Window
from onerater.usage.store.rate_tallies import discard_rate_tallies_before, store_rate_tally
from onerater.usage.store.usage_tallies import (
    FROM_TALLIES,
    discard_tallies_before,
    lock_tallies,
    store_arrivals,
    store_tally,
    time_of_reading,
    watermarks_tallied_since,
)
from onerater.usage.watermark import read_watermark

# Sooner if a new sample shows that thousands of events have arrived.
_REFRESH_AFTER = timedelta(minutes=1)
# A period that has ended is shown again whenever late usage arrives for it.
_KEPT_UNUSED = timedelta(days=31)
# A level's tally stops this many readings short, so that slight disorder does not spoil it.
_READINGS_LEFT_OUT = 1_000

_log = logging.getLogger(__name__)


def update_tallies(engine: Engine) -> None:
    now = engine.now()
    with engine.db.connection() as connection:
        discard_tallies_before(connection, now - _KEPT_UNUSED)
        discard_rate_tallies_before(connection, now - _KEPT_UNUSED)
        busy = busy_subscriptions(connection, now)
        tallied = watermarks_tallied_since(connection, now - _REFRESH_AFTER)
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
    """Tallies each period that usage so far counts: those running, and those with late usage."""
    with engine.db.connection() as connection:
        watermark, now = read_watermark(connection), engine.now()
        with connection.transaction():
            use_indexes(connection)
            lock_tallies(connection, subscription_id)
            store_arrivals(connection, subscription_id, watermark, now)
            book = load_price_book(connection)
            subscription = load_subscription(connection, subscription_id)
            running = close_running_periods(subscription, book, now)
            late = periods_to_reopen(connection, [subscription], running, watermark, FROM_TALLIES)
            for period in (*late, *running):
                for keys, window in _windows(subscription, book, period, watermark):
                    if keys is None:
                        _tally(connection, window, readings_left_out, now)
                    else:
                        store_rate_tally(connection, window, keys, now)


def _windows(
    subscription: Subscription, book: PriceBook, period: UsagePeriod, watermark: int
) -> Iterator[tuple[tuple[str, ...] | None, Window]]:
    """Yields each meter over the whole period, and up to each change of plan in it.

    Each comes with the keys of its rates, if the meter has any.
    """
    prices = price_period(subscription, book, period.start, period.end).prices
    for meter in meters_ever_priced(subscription, book):
        whole, stretches = window_of(period, book, meter, watermark), prices.get(meter, [])
        if has_rates(stretches):
            yield from windows_to_count(RatedMeter(whole, stretches, ()))
            continue
        for stretch in stretches[:-1]:
            yield None, whole._replace(end=stretch.until, is_cut=True)
        yield None, whole


def _tally(connection: Connection, window: Window, readings_left_out: int, now: datetime) -> None:
    rule = AGGREGATIONS[window.aggregation]
    if rule.joining is None:
        return
    until = time_of_reading(connection, window, readings_left_out) if rule.is_level else window.end
    if until:
        store_tally(connection, window, until, now)
