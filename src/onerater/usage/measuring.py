"""Cumulative rating: the price of all usage now known, less what was measured before.

`measure` only reads, so a preview and the real thing share it; `store_rating` writes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.rating.minimums import Commitment
from onerater.rating.money import EXACT, round_for_stripe, round_money
from onerater.rating.prices import UsagePrice
from onerater.rating.rates import NO_RATE
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.phases import price_keys_as_json
from onerater.subscriptions.store.subscriptions.dates import note_billed_early, save_usage_progress
from onerater.usage.credit_notes import offset_credit_notes
from onerater.usage.early.choosing import is_safe_to_bill_early, mark_timing, without_idle_periods
from onerater.usage.measurements import Measured, Measurement, Share, Strand, new_measurement_id
from onerater.usage.periods import UsagePeriod
from onerater.usage.prepaid.drawing import FORECAST, Drawing, draw_credit
from onerater.usage.pricing import (
    Stretch,
    cost_of,
    joined,
    meters_ever_priced,
    price_period,
    quantity_of,
)
from onerater.usage.rates import RatedMeter, count_by_rate, has_rates, with_seats
from onerater.usage.stages.batch import Stages
from onerater.usage.stages.fees import Fee
from onerater.usage.stages.period import StagedPeriod
from onerater.usage.store.events.quantities import FROM_EVENTS, Counting, Window, read_quantities
from onerater.usage.store.measurements import measured_in, store_measurements
from onerater.usage.store.prepaid_grants import NewGrantRow, insert_grants
from onerater.usage.store.routing_changes import note_routing_change
from onerater.usage.store.usage_periods import (
    Seen,
    periods_to_rate_again,
    save_whether_rated,
    store_periods,
)

_ZERO = Decimal(0)


@dataclass
class Rating:
    closing: Sequence[UsagePeriod]
    # Periods closed earlier that had to be looked at again.
    reopened: Sequence[UsagePeriod]
    # What they had before, by subscription and start.
    measured: Mapping[tuple[str, datetime], Mapping[Strand, Measured]] = field(default_factory=dict)
    measurements: list[Measurement] = field(default_factory=list)
    # Subscriptions that may have events for a meter that the period turned out not to price.
    to_reroute: set[str] = field(default_factory=set)
    # The minimums of its periods, and of the phases that end in them.
    commitments: list[Commitment] = field(default_factory=list)
    new_grants: Sequence[NewGrantRow] = ()
    # It draws on grants that it has not locked, so it must not be stored.
    is_forecast: bool = False

    def billed_early(self) -> dict[str, datetime]:
        """Returns how far it counts the running period of each subscription that it bills early."""
        return {m.subscription: m.period_end for m in self.measurements if m.timing == "early"}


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


_NOTHING_MEASURED = Measured()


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
    for each, totals in _with_totals(connection, counted, quantities):
        subscription = by_id[each.window.subscription]
        stretches = with_seats(each.stretches, subscription, each.window)
        measurement = _difference(subscription, each, *joined(stretches, totals), now=now)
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


def store_rating(
    connection: Connection, subscriptions: Sequence[Subscription], rating: Rating
) -> None:
    """Saves a whole rating, for callers that have nothing else to save on the subscriptions."""
    store_rated_periods(connection, rating)
    store_measurements(connection, rating.measurements)
    save_usage_progress(connection, subscriptions)


def store_rated_periods(connection: Connection, rating: Rating) -> None:
    """Saves a rating's periods. The caller saves its measurements and progress with them."""
    assert not rating.is_forecast, "a rating that is stored is measured with drawing=FOR_GOOD"
    insert_grants(connection, rating.new_grants)
    store_periods(connection, rating.closing)
    for name, through in rating.billed_early().items():
        note_billed_early(connection, name, through)
    if rating.reopened:
        save_whether_rated(connection, rating.reopened)
    if rating.to_reroute:
        note_routing_change(connection, rating.to_reroute)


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
) -> dict[tuple[str, datetime], dict[Strand, Measured]]:
    measured: dict[tuple[str, datetime], dict[Strand, Measured]] = {}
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
    connection: Connection, counted: Sequence[_Counted], quantities: Iterator[Decimal]
) -> Iterator[tuple[_Counted, list[Decimal]]]:
    """Yields each strand with its running totals. Those of rates are counted here, from events."""
    rated = [
        RatedMeter(window, stretches, [s.rate for s in earlier if s.meter == window.meter])
        for window, rate, stretches, earlier, *_ in counted
        if rate is None
    ]
    divided = count_by_rate(connection, rated)
    for each in counted:
        if each.rate is None:
            for rate, stretches, totals in next(divided):
                yield each._replace(rate=rate, stretches=stretches), totals
        else:
            yield each, [next(quantities) for _ in each.stretches]


def _difference(
    subscription: Subscription,
    counted: _Counted,
    stretches: list[Stretch],
    totals: list[Decimal],
    now: datetime,
) -> Measurement | None:
    window, rate = counted.window, counted.rate or NO_RATE
    before = counted.earlier.get(Strand("usage", window.meter, rate), _NOTHING_MEASURED)
    source: tuple[str | None, int | None, int | None] = (None, None, None)
    for stretch in stretches:
        source = stretch[2:5] if stretch.price else source
    quantity = quantity_of(stretches, totals)
    has_shares = len(stretches) > 1 or any(s.seats is not None or s.keys for s in stretches)
    shares = list(map(_share, stretches, totals)) if has_shares else None
    # What was adopted after a restore names no price, and may have had one that is now lost.
    if quantity == before.quantity and (
        not any(before.price)
        or ((*source, subscription.contract), shares) == (before.price, before.shares)
    ):
        return None
    rounded = round_for_stripe if subscription.stripe_sub_id else round_money
    amount = rounded(cost_of(stretches, totals), subscription.currency)
    if before.parts:
        # Parts rated before a move to Stripe may be finer than Stripe's step.
        amount = rounded(amount - before.amount, subscription.currency)
    if quantity == before.quantity and not amount:
        return None
    unit_price = None
    if len(stretches) == 1 and (price := stretches[0].price):
        unit_price = _plain_rate(price, before.quantity, quantity, amount, subscription.currency)
    return Measurement(
        new_measurement_id(now),
        subscription.id,
        window.meter,
        window.start,
        window.end,
        before.parts + 1,
        quantity - before.quantity,
        amount,
        _ZERO,
        subscription.currency,
        *source,
        window.watermark,
        now,
        shares=shares,
        unit_price=unit_price,
        rate=rate,
        contract=subscription.contract,
    )


def _plain_rate(
    price: UsagePrice, before: Decimal, total: Decimal, amount: Decimal, currency: str
) -> Decimal | None:
    """Returns the price that, times the quantity added, gives the amount, if there is one."""
    steps = price.steps(max(before, total))
    rate = steps[-1].unit_price if steps else _ZERO
    is_plain = rate and round_money(EXACT.multiply(rate, total - before), currency) == amount
    return rate if is_plain else None


def _share(stretch: Stretch, total: Decimal) -> Share:
    share: Share = {
        "until": stretch.until.astimezone(UTC).isoformat(),
        "total": f"{total:f}",
        "plan": stretch.plan,
        "catalog_version": stretch.catalog_version,
        "negotiated_price": stretch.negotiated_price,
    }
    if stretch.passed:
        share["passed"] = f"{stretch.passed:f}"
    if stretch.seats is not None:
        share["seats"] = stretch.seats
    if stretch.keys:
        share["keys"] = price_keys_as_json(stretch.keys)
    return share
