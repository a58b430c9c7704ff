"""Cumulative rating: the price of all usage now known, less what was measured before.

`measure` only reads, so a preview and the real thing share it; `ratings.py` writes.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.rating.rates import NO_RATE
from onerater.subscriptions.model import Subscription
from onerater.usage.credit_notes import offset_credit_notes
from onerater.usage.differences import measure_difference
from onerater.usage.early.choosing import is_safe_to_bill_early, mark_timing, without_idle_periods
from onerater.usage.measurements import Measured, PeriodKey, Strand
from onerater.usage.periods import UsagePeriod
from onerater.usage.prepaid.drawing import FORECAST, Drawing, draw_credit
from onerater.usage.pricing import (
    Stretch,
    joined,
    meters_ever_priced,
    price_period,
)
from onerater.usage.rates import RatedMeter, count_by_rate, has_rates, with_seats
from onerater.usage.ratings import Rating
from onerater.usage.stages.batch import Stages
from onerater.usage.stages.fees import Fee
from onerater.usage.stages.period import StagedPeriod
from onerater.usage.store.events.quantities import FROM_EVENTS, Counting, Window, read_quantities
from onerater.usage.store.measurements import measured_in
from onerater.usage.store.usage_periods import (
    Seen,
    periods_to_rate_again,
)


class _Counted(NamedTuple):
    """One strand of usage in one period, whose quantities are being read.

    Without a rate, it stands for all of a meter's rates until they are counted.
    """

    window: Window
    rate: str | None
    stretches: list[Stretch]
    earlier: Mapping[Strand, Measured]
    staged: StagedPeriod | None
    is_early: bool


def measure(
    connection: Connection,
    book: PriceBook,
    subscriptions: Sequence[Subscription],
    closing: Sequence[UsagePeriod],
    watermark: int,
    now: datetime,
    counting: Counting = FROM_EVENTS,
    *,
    running: Sequence[UsagePeriod] = (),
    drafted_fees: Sequence[Fee] = (),
    for_progress: bool = False,
    shortfalls_through: datetime | None = None,
    drawing: Drawing = FORECAST,
    is_replay: bool = False,
) -> Rating:
    """Rates the periods in `closing`, and any closed before that are unrated or have late usage.

    Of those in `running`, it rates what can be billed early.
    `drafted_fees` are about to be issued, for subscriptions whose stages read their fees.
    Periods that end after `shortfalls_through` are left without a minimum, since it is not due.
    A replay rates `closing` alone, as if we had billed neither usage nor fees for it.
    """
    by_id = {subscription.id: subscription for subscription in subscriptions}
    reopened: list[UsagePeriod] = []
    if not is_replay:
        reopened = periods_to_reopen(connection, subscriptions, closing, watermark, counting)
    stages = Stages(
        connection, subscriptions, drafted_fees, for_progress=for_progress, is_replay=is_replay
    )
    rating = Rating(closing, stages.with_dependents(reopened, closing))
    periods = (*rating.reopened, *closing, *running)
    begun = [
        p for p in (*closing, *running) if by_id[p.subscription].is_billed_early_after(p.start)
    ]
    rating.measured = measured = _measured_before(connection, [*rating.reopened, *begun])
    windows: list[Window] = []
    counted: list[_Counted] = []
    for period in periods:
        subscription, is_early = by_id[period.subscription], period.runs_until is not None
        pricing = price_period(subscription, book, period.start, period.end)
        period.is_rated = period.is_trial or pricing.blocked_reason is None
        if period.is_trial or pricing.all_blocked:
            continue
        if len(pricing.prices) < len(meters_ever_priced(subscription, book)):
            rating.to_reroute.add(subscription.id)
        earlier = measured.get((period.subscription, period.start), {})
        staged = None
        if stages.apply_to(subscription, earlier):
            # Without all its usage there is no discount, so none of it is billed yet.
            if not period.is_rated:
                continue
            staged = stages.begin(subscription, period, earlier)
        measured_meters = {strand.meter for strand in earlier if strand.stage == "usage"}
        had_rates = {strand.meter for strand in earlier if strand.rate}
        ours = (pricing.prices.keys() | measured_meters) - pricing.rated_by_stripe
        for meter in sorted(ours.difference(pricing.blocked_meters)):
            stretches = pricing.prices.get(meter, [])
            window = window_of(period, book, meter, subscription.usage_watermark)
            if has_rates(stretches) or meter in had_rates:
                counted.append(_Counted(window, None, stretches, earlier, staged, is_early))
                continue
            # Each stretch needs the running total at its end.
            for stretch in stretches[:-1]:
                windows.append(window._replace(end=stretch.until, is_cut=True))
            if stretches:
                windows.append(window)
            counted.append(_Counted(window, NO_RATE, stretches, earlier, staged, is_early))
    quantities = iter(read_quantities(connection, windows, counting))
    for each, totals in _with_totals(connection, counted, quantities, counting):
        subscription = by_id[each.window.subscription]
        stretches = with_seats(each.stretches, subscription, each.window)
        measurement = measure_difference(
            subscription,
            each.window,
            each.rate or NO_RATE,
            each.earlier,
            *joined(stretches, totals),
            now=now,
        )
        if (
            measurement
            and each.is_early
            and not is_safe_to_bill_early(each.window.aggregation, measurement, stretches, totals)
        ):
            continue
        if each.staged:
            each.staged.priced.append((stretches, totals))
        if measurement:
            (each.staged or rating).measurements.append(measurement)
    rating.measurements += stages.run(now, shortfalls_through)
    rating.commitments = stages.commitments
    if running:
        rating.measurements = without_idle_periods(rating.measurements, running)
    draws, rating.new_grants = draw_credit(
        connection, book, subscriptions, periods, measured, rating.measurements, now, drawing
    )
    rating.measurements += draws
    rating.is_forecast = bool(draws) and not drawing.is_for_good
    if running or measured:
        mark_timing(rating.measurements, running, measured)
    offset_credit_notes(rating.measurements, measured)
    return rating


def window_of(period: UsagePeriod, book: PriceBook, meter: str, watermark: int) -> Window:
    aggregation, seconds = book.meters[meter].aggregation, period.full_seconds
    return Window(
        aggregation, period.subscription, meter, period.start, period.end, seconds, watermark
    )


def periods_to_reopen(
    connection: Connection,
    subscriptions: Sequence[Subscription],
    closing: Sequence[UsagePeriod],
    watermark: int,
    counting: Counting,
) -> list[UsagePeriod]:
    """Finds closed periods that are unrated or have late usage. Moves the watermarks in memory."""
    stored_through = {period.subscription: period.start for period in reversed(closing)}
    marks: list[Seen] = []
    for subscription in subscriptions:
        seen = subscription.usage_watermark
        # Another rater may have used a later watermark while we waited for the row.
        subscription.usage_watermark = max(seen, watermark)
        closed_through = stored_through.get(subscription.id, subscription.usage_closed_through)
        if closed_through > subscription.usage_from and watermark > seen:
            marks.append(
                {
                    "id": subscription.id,
                    "seen": seen,
                    "watermark": watermark,
                    "closed_through": closed_through,
                }
            )
    ids = [subscription.id for subscription in subscriptions]
    return periods_to_rate_again(connection, ids, marks, counting)


def _measured_before(
    connection: Connection, periods: Sequence[UsagePeriod]
) -> dict[PeriodKey, dict[Strand, Measured]]:
    measured: dict[PeriodKey, dict[Strand, Measured]] = {}
    for row in measured_in(connection, periods) if periods else ():
        price = (row.plan, row.catalog_version, row.negotiated_price, row.contract)
        strand = Strand(row.stage, row.meter, row.rate)
        measured.setdefault((row.subscription, row.period_start), {})[strand] = Measured(
            row.parts,
            row.quantity,
            row.amount,
            row.credit_left,
            price,
            row.shares,
            row.set_off,
            row.is_all_early,
        )
    return measured


def _with_totals(
    connection: Connection,
    counted: Sequence[_Counted],
    quantities: Iterator[Decimal],
    counting: Counting,
) -> Iterator[tuple[_Counted, list[Decimal]]]:
    """Yields each strand with its running totals. Those of rates are counted here."""
    rated = [
        RatedMeter(window, stretches, [s.rate for s in earlier if s.meter == window.meter])
        for window, rate, stretches, earlier, *_ in counted
        if rate is None
    ]
    divided = count_by_rate(connection, rated, counting)
    for each in counted:
        if each.rate is None:
            for rate, stretches, totals in next(divided):
                yield each._replace(rate=rate, stretches=stretches), totals
        else:
            yield each, [next(quantities) for _ in each.stretches]
