"""Counting a usage line's events again, day by day, and the whole period from its days."""

from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from onerater.explain.measured import Measured
from onerater.explain.views import DayOfUsage, Usage
from onerater.explain.working import Setting
from onerater.rating.money import format_quantity
from onerater.usage.store.events.behind_a_line import Day, count_by_day, count_events
from onerater.usage.store.events.quantities import read_quantities


def count_again(setting: Setting, measurement: Measured) -> tuple[Decimal, Usage]:
    meter, window = setting.book.meters[measurement.meter], measurement.window(setting.book)
    days = count_by_day(setting.connection, window, _days(measurement, ZoneInfo(setting.timezone)))
    counts = count_events(setting.connection, window, measurement.seen_before)
    quantity = Decimal(format_quantity(days[0].whole) if days else 0)
    return quantity, Usage(
        meter=measurement.meter,
        aggregation=meter.aggregation,
        unit=meter.unit,
        timezone=setting.timezone,
        part=measurement.original_part,
        quantity=format_quantity(quantity),
        daily=[DayOfUsage(date=row.day, quantity=format_quantity(row.quantity)) for row in days],
        **counts._asdict(),
    )


def count_until(setting: Setting, measurement: Measured, instants: list[datetime]) -> list[Decimal]:
    """Returns the period's running total at each of these instants."""
    whole = measurement.window(setting.book)
    return read_quantities(setting.connection, [whole._replace(end=until) for until in instants])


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
