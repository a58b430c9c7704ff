"""A period's usage broken down by its events' properties, counted from the events as they stand."""

import json
from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel, Field

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.core.db.snapshots import read_one_snapshot
from onerater.core.engine import Engine
from onerater.errors import InvalidInputError, NotFoundError
from onerater.rating.money import format_quantity
from onerater.rating.periods import format_time, parse_time
from onerater.rating.rates import DIMENSIONS_MAX
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription
from onerater.usage.measuring import window_of
from onerater.usage.periods import UsagePeriod, close_running_periods
from onerater.usage.pricing import meters_ever_priced
from onerater.usage.properties import check_name
from onerater.usage.store.events.groups import by_properties, read_groups
from onerater.usage.store.events.quantities import Window
from onerater.usage.store.usage_periods import last_period_begun_by
from onerater.usage.watermark import latest_seq

GROUPS_MAX = 1_000


class UsageGroup(BaseModel):
    properties: dict[str, str | None] = Field(description="Null where the events lack one.")
    quantity: str


class MeterBreakdown(BaseModel):
    meter: str
    by: list[str]
    groups: list[UsageGroup] = Field(description="The greatest first, each counted on its own.")
    has_more: bool = Field(description=f"Only the {GROUPS_MAX:,} greatest are listed.")


class UsageBreakdown(BaseModel):
    subscription: str
    period_start: datetime
    period_end: datetime
    meters: list[MeterBreakdown]


def break_usage_down(
    engine: Engine,
    subscription_id: str,
    *,
    meter: str | None = None,
    by: Sequence[str] = (),
    at: str | None = None,
) -> UsageBreakdown:
    """Counts the period that was running `at`, or the latest; by default by dimensions."""
    names = list(dict.fromkeys(map(check_name, by)))
    if len(names) > DIMENSIONS_MAX:
        raise InvalidInputError(f"Break usage down by at most {DIMENSIONS_MAX} properties.")
    with engine.db.transaction() as connection:
        read_one_snapshot(connection)
        use_indexes(connection)
        book, seq = load_price_book(connection), latest_seq(connection)
        subscription = load_subscription(connection, subscription_id)
        period = _period_at(connection, subscription, book, at, engine.now())
        meters = sorted(meters_ever_priced(subscription, book))
        if meter is not None and meter not in meters:
            raise NotFoundError(f"No plan of {subscription_id!r} prices a meter {meter!r}.")
        if meter is not None and not (names or book.meters[meter].dimensions):
            raise InvalidInputError(f"{meter!r} has no dimensions: name the properties to go by.")
        counted = [
            _count(connection, window_of(period, book, name, seq), chosen)
            for name in meters
            if meter in (None, name) and (chosen := names or book.meters[name].dimensions)
        ]
    return UsageBreakdown(
        subscription=subscription_id,
        period_start=period.start,
        period_end=period.end,
        meters=counted,
    )


def _period_at(
    connection: Connection,
    subscription: Subscription,
    book: PriceBook,
    at: str | None,
    now: datetime,
) -> UsagePeriod:
    instant = parse_time(at, subscription.timezone) if at else max(now, subscription.usage_from)
    begun = [p for p in close_running_periods(subscription, book, now) if p.start <= instant]
    period = begun[-1] if begun else last_period_begun_by(connection, subscription.id, instant)
    if period is None or (at and period.end <= instant):
        raise NotFoundError(f"{subscription.id!r} has no usage period at {format_time(instant)}.")
    return period


def _count(connection: Connection, window: Window, names: Sequence[str]) -> MeterBreakdown:
    [quantities] = read_groups(connection, [window], by_properties(names), GROUPS_MAX + 1)
    groups = [
        UsageGroup(
            properties=dict(zip(names, json.loads(values), strict=True)),
            quantity=format_quantity(quantity),
        )
        for values, quantity in quantities.items()
    ]
    return MeterBreakdown(
        meter=window.meter,
        by=list(names),
        groups=groups[:GROUPS_MAX],
        has_more=len(groups) > GROUPS_MAX,
    )
