"""Counting a usage line's events again, day by day, and the whole period from its days."""

from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from onerater.core.db.bulk import as_json
from onerater.explain.events import EVENT_COUNTS
from onerater.explain.views import DayOfUsage, Usage
from onerater.explain.working import Setting
from onerater.rating.money import format_quantity
from onerater.usage.quantities import QUANTITY_PLACES, TOTALS, Window, read_quantities

_DAYS = """
    WITH days AS MATERIALIZED (
        SELECT w.day, extract(epoch FROM w.until - w.start) AS seconds,
               coalesce(({total}), 0) AS total
        FROM (SELECT *, %(subscription)s::text AS subscription, %(meter)s::text AS meter,
                     %(watermark)s::bigint AS watermark
              FROM json_to_recordset(%(days)s) AS d (day date, start timestamptz, until timestamptz)
             ) w)
    SELECT day, round({daily}, {places}) AS quantity, round(({whole}), {places}) AS whole
    FROM days ORDER BY day
"""
# Days are added up before any rounding. One value can occur on several, so `unique` reads again.
_WHOLE = {
    "sum": "SELECT sum(total) FROM days",
    "count": "SELECT sum(total) FROM days",
    "peak": "SELECT max(total) FROM days",
    "latest": "SELECT total FROM days ORDER BY day DESC LIMIT 1",
    "average": "SELECT round(sum(total), 30) / %(full_seconds)s FROM days",
    "unique": f"""
        SELECT ({TOTALS["unique"]}) FROM (
            SELECT %(subscription)s::text, %(meter)s::text, %(watermark)s::bigint,
                   %(period_start)s, %(period_end)s
        ) w (subscription, meter, watermark, start, until)""",
}


def count_again(setting: Setting, measurement: Any) -> tuple[Decimal, Usage]:
    meter = setting.book.meters[measurement.meter]
    parameters = measurement._asdict() | {
        "is_level": meter.is_level,
        "days": as_json(_days(measurement, ZoneInfo(setting.timezone))),
    }
    query = _DAYS.format(
        total=TOTALS[meter.aggregation],
        daily="round(total, 30) / seconds" if meter.aggregation == "average" else "total",
        whole=_WHOLE[meter.aggregation],
        places=QUANTITY_PLACES,
    )
    days = setting.connection.execute(query, parameters, prepare=False).fetchall()
    [counts] = setting.connection.execute(EVENT_COUNTS, parameters, prepare=False)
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


def count_until(setting: Setting, measurement: Any, instants: list[datetime]) -> list[Decimal]:
    """The period's running total at each of these instants."""
    m, aggregation = measurement, setting.book.meters[measurement.meter].aggregation
    what = (aggregation, m.subscription, m.meter, m.period_start)
    windows = [Window(*what, until, m.full_seconds, m.watermark) for until in instants]
    return read_quantities(setting.connection, windows)


def _days(measurement: Any, zone: ZoneInfo) -> Iterator[dict[str, object]]:
    start, day = measurement.period_start, measurement.period_start.astimezone(zone).date()
    while start < measurement.period_end:
        following = day + timedelta(days=1)
        midnight = datetime.combine(following, time.min, zone).astimezone(UTC)
        end = min(midnight, measurement.period_end)
        if start < end:
            yield {"day": day, "start": start, "until": end}
            start = end
        day = following
