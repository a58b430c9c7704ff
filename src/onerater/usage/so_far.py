"""Usage that is on no invoice yet, priced as it would be today; for either rater."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.core.db.snapshots import read_one_snapshot
from onerater.core.engine import Engine
from onerater.languages.phrases import wording_in
from onerater.rating.minimums import Commitment
from onerater.rating.money import format_money, format_quantity
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription
from onerater.usage.measurements import Measurement, Stage, line_rate
from onerater.usage.measuring import measure
from onerater.usage.periods import close_periods_through, close_running_periods
from onerater.usage.prepaid.drawing import FORECAST, Drawing
from onerater.usage.stages.progress import MinimumProgress, progress_towards
from onerater.usage.store.measurements import uninvoiced_measurements
from onerater.usage.store.usage_tallies import FROM_TALLIES
from onerater.usage.watermark import latest_seq


class UnbilledUsage(BaseModel):
    stage: Stage
    meter: str = Field(description="Empty for a discount, a shortfall or prepaid credit.")
    rate: str | None = Field(description="Of the meter's rates, as in `country=DE,route=premium`.")
    description: str
    period_start: datetime
    period_end: datetime
    quantity: str = Field(description="An average assumes that the last reading stands to the end.")
    amount: str
    state: Literal["running", "waiting", "handed_over"]


class UsageSoFar(BaseModel):
    subscription: str
    currency: str
    amount: str = Field(description="Net of tax.")
    lines: list[UnbilledUsage]
    minimums: list[MinimumProgress] = Field(default=[], description="Those that are running.")


def usage_so_far(engine: Engine, subscription_id: str) -> UsageSoFar:
    now = engine.now()
    with engine.db.transaction() as connection:
        # One snapshot, so that a sweep committing meanwhile is seen whole or not at all.
        read_one_snapshot(connection)
        use_indexes(connection)
        subscription = load_subscription(connection, subscription_id)
        measurements, commitments = _look_ahead(connection, [subscription], now, for_progress=True)
        book = load_price_book(connection)
    currency = subscription.currency
    return UsageSoFar(
        subscription=subscription_id,
        currency=currency,
        amount=format_money(sum((m.line_amount for m in measurements), Decimal(0)), currency),
        lines=[as_unbilled(m, book, now) for m in measurements],
        minimums=[progress_towards(each, currency) for each in commitments if each.end > now],
    )


def as_unbilled(m: Measurement, book: PriceBook, now: datetime) -> UnbilledUsage:
    return UnbilledUsage(
        stage=m.stage,
        meter=m.meter,
        rate=line_rate(m.strand),
        description=wording_in("en").text_of(m.wording(book)),
        period_start=m.period_start,
        period_end=m.period_end,
        quantity=format_quantity(m.quantity),
        amount=format_money(m.line_amount, m.currency),
        state=(
            "handed_over" if m.stripe_item_id else "running" if m.period_end > now else "waiting"
        ),
    )


def unbilled_measurements(
    connection: Connection,
    subscriptions: Sequence[Subscription],
    now: datetime,
    *,
    shortfalls_through: datetime | None = None,
    drawing: Drawing = FORECAST,
) -> list[Measurement]:
    """Returns those stored, and those that closing the running periods would add. It only reads."""
    return _look_ahead(
        connection, subscriptions, now, shortfalls_through=shortfalls_through, drawing=drawing
    )[0]


def unbilled_of_ended_periods(
    connection: Connection, subscriptions: Sequence[Subscription], now: datetime, drawing: Drawing
) -> list[Measurement]:
    """Returns those stored, and those that closing the ended periods, in memory, would add."""
    book, seq = load_price_book(connection), latest_seq(connection)
    closing = [period for s in subscriptions for period in close_periods_through(s, book, now)]
    stored = uninvoiced_measurements(connection, [s.id for s in subscriptions])
    rating = measure(connection, book, subscriptions, closing, seq, now, drawing=drawing)
    return [*stored, *rating.measurements]


def _look_ahead(
    connection: Connection,
    subscriptions: Sequence[Subscription],
    now: datetime,
    *,
    for_progress: bool = False,
    shortfalls_through: datetime | None = None,
    drawing: Drawing = FORECAST,
) -> tuple[list[Measurement], list[Commitment]]:
    book, seq = load_price_book(connection), latest_seq(connection)
    closing = [period for s in subscriptions for period in close_running_periods(s, book, now)]
    stored = uninvoiced_measurements(connection, [s.id for s in subscriptions])
    rating = measure(
        connection,
        book,
        subscriptions,
        closing,
        seq,
        now,
        FROM_TALLIES,
        for_progress=for_progress,
        shortfalls_through=shortfalls_through,
        drawing=drawing,
    )
    return [*stored, *rating.measurements], rating.commitments
