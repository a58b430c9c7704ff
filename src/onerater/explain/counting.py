"""Counting a usage line's events again, day by day, and the whole period from its days."""

from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

from onerater.audit.checks.usage_prices import Leg, at_rate, quantity_in
from onerater.explain.measured import Measured
from onerater.explain.rates import legs_of, turns_of
from onerater.explain.views import DayOfUsage, Usage
from onerater.explain.working import Setting
from onerater.rating.money import format_quantity
from onerater.usage.store.events.behind_a_line import Day, count_by_day, count_events
from onerater.usage.store.events.quantities import read_quantities


class Recounted(NamedTuple):
    quantity: Decimal
    usage: Usage
    # With the prices of the line's rate, and the running total at the end of each.
    legs: list[Leg]
    totals: list[Decimal]


def count_again(setting: Setting, measurement: Measured) -> Recounted:
    meter, window = setting.book.meters[measurement.meter], measurement.window(setting.book)
    connection, rate, seen_before = setting.connection, measurement.rate, measurement.seen_before
    days = list(_days(measurement, ZoneInfo(setting.timezone)))
    legs = legs_of(setting.book, setting.history, measurement)
    if turns := turns_of(measurement, legs):
        legs, totals = setting.rate_counts.along_legs(window, rate, legs, turns)
        quantity = quantity_in(legs, totals)
        daily = setting.rate_counts.by_day(window, rate, turns, days)
        counts = setting.rate_counts.events(window, rate, turns, seen_before)
    else:
        rows = count_by_day(connection, window, days)
        quantity = Decimal(format_quantity(rows[0].whole) if rows else 0)
        cuts = [window._replace(end=leg.starts_at) for leg in legs[1:]]
        legs, totals = [at_rate(leg, rate) for leg in legs], read_quantities(connection, cuts)
        totals.append(quantity)
        daily, counts = (
            [row.quantity for row in rows],
            count_events(connection, window, seen_before),
        )
    usage = Usage(
        meter=measurement.meter,
        rate=rate or None,
        aggregation=meter.aggregation,
        unit=meter.unit,
        timezone=setting.timezone,
        part=measurement.original_part,
        quantity=format_quantity(quantity),
        daily=[
            DayOfUsage(date=day.day, quantity=format_quantity(used))
            for day, used in zip(days, daily, strict=True)
        ],
        **counts._asdict(),
    )
    return Recounted(quantity, usage, legs, totals)


def _days(measurement: Measured, zone: ZoneInfo) -> Iterator[Day]:
    start, day = measurement.period_start, measurement.period_start.astimezone(zone).date()
    while start < measurement.period_end:
        following = day + timedelta(days=1)
        midnight = datetime.combine(following, time.min, zone).astimezone(UTC)
        end = min(midnight, measurement.period_end)
        if start < end:
            yield Day(day, start, end)
            start = end
        day = following
