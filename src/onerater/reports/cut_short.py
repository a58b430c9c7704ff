"""Pricing usage periods as if they had been cut short at the end of a past day."""

import datetime as dt
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from onerater.catalog.days import Days
from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.subscriptions.calendar import INSTANT, usage_period_at
from onerater.subscriptions.model import Subscription
from onerater.usage.measurements import Measurement
from onerater.usage.measuring import measure
from onerater.usage.periods import UsagePeriod, close_periods_through
from onerater.usage.prepaid.drawing import FORECAST, Drawing
from onerater.usage.store.measurements import early_measurements, measured_in
from onerater.usage.watermark import latest_seq


def price_cut_short(
    connection: Connection,
    subscriptions: Sequence[Subscription],
    closed: Sequence[UsagePeriod],
    day: dt.date,
    end: dt.datetime,
    drawing: Drawing = FORECAST,
) -> tuple[list[Measurement], list[Measurement]]:
    """Returns their cost from their start to the `end` of that day, and their parts billed early.

    It prices `closed`, which are cut already, and each period over `end` that is not closed yet.
    That spoils `subscriptions` for any other pricing.
    """
    book, periods = load_price_book(connection), list(closed)
    drawn = _drawn_since(connection, subscriptions, periods)
    watermark = latest_seq(connection)
    billed_early = [s.id for s in subscriptions if s.billed_early_through]
    for subscription in subscriptions:
        # The periods are priced from their start, whatever was billed early.
        subscription.usage_watermark, subscription.billed_early_through = watermark, None
        if subscription.usage_closed_through < end:
            last = usage_period_at(subscription, book, end).end
            for period in close_periods_through(subscription, book, last):
                if period.start < end < period.end:
                    periods.append(replace(period, end=end))
    cut = {(period.subscription, period.start) for period in periods}
    parts = early_measurements(connection, billed_early) if billed_early else []
    parts = [m for m in parts if (m.subscription, m.period_start) in cut]
    # A shortfall is owed only once its period has ended.
    rated = measure(
        connection,
        book,
        subscriptions,
        periods,
        watermark,
        end,
        shortfalls_through=end - INSTANT,
        drawing=drawing,
    ).measurements
    # East of the seller, the next day's period has begun. A level carried into it costs its whole
    # price from the first instant, though nothing has been used.
    zones = {subscription.id: Days(subscription.timezone) for subscription in subscriptions}
    early = [m for m in rated if m.meter and zones[m.subscription].day_of(m.period_start) > day]
    levels = {
        (m.subscription, m.period_start, m.meter) for m in early if book.meters[m.meter].is_level
    }
    # So would the discount on it, and the credit that pays for it.
    levels |= {(name, start, "") for name, start, _ in levels}
    rated = [
        m
        for m in rated
        if (m.subscription, m.period_start) in cut
        and m.period_end == end
        and (m.subscription, m.period_start, m.meter) not in levels
    ]
    # A period that is still running has drawn early, and may draw on what is left as well.
    still_drawing = {m.subscription for m in parts if m.stage == "prepaid"} - drawn.keys()
    for m in (*parts, *rated):
        if m.stage == "prepaid" and m.subscription in still_drawing:
            drawn[m.subscription] -= m.amount
    return _with_draws_made(rated, drawn), parts


def _drawn_since(
    connection: Connection, subscriptions: Sequence[Subscription], periods: Sequence[UsagePeriod]
) -> dict[str, Decimal]:
    """Returns, by subscription, the prepaid credit that the periods drew, if they are rated."""
    with_grants = {s.id for s in subscriptions if s.has_prepaid}
    periods = [period for period in periods if period.subscription in with_grants]
    drawn: dict[str, Decimal] = defaultdict(Decimal)
    for row in measured_in(connection, periods) if periods else ():
        drawn[row.subscription] -= row.amount if row.stage == "prepaid" else 0
    return drawn


def _with_draws_made(rated: list[Measurement], drawn: dict[str, Decimal]) -> list[Measurement]:
    """Puts what was in fact drawn, up to the cost so far, in place of draws on today's balance."""
    kept = [m for m in rated if m.stage != "prepaid" or m.subscription not in drawn]
    costs: dict[str, Decimal] = defaultdict(Decimal)
    for m in kept:
        costs[m.subscription] += m.amount
    return kept + [
        replace(m, stage="prepaid", amount=-min(costs[name], drawn[name]))
        for name, m in {m.subscription: m for m in kept if m.subscription in drawn}.items()
    ]
