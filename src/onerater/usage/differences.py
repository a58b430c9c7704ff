"""New measurements: what a meter, a rate or a stage comes to, less what was measured before."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction

from onerater.rating.money import EXACT, round_for_stripe, round_money
from onerater.rating.prices import UsagePrice
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.phases import price_keys_as_json
from onerater.usage.measurements import Measured, Measurement, Share, Strand, new_measurement_id
from onerater.usage.periods import UsagePeriod
from onerater.usage.pricing import (
    Stretch,
    cost_of,
    quantity_of,
)
from onerater.usage.store.events.quantities import Window

_ZERO = Decimal(0)

_NOTHING_MEASURED = Measured()


def measure_difference(
    subscription: Subscription,
    window: Window,
    rate: str,
    earlier: Mapping[Strand, Measured],
    stretches: list[Stretch],
    totals: list[Decimal],
    now: datetime,
) -> Measurement | None:
    """Measures a meter at one rate, or returns None if that would change nothing."""
    before = earlier.get(Strand("usage", window.meter, rate), _NOTHING_MEASURED)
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
    amount = rounded_for(subscription, cost_of(stretches, totals))
    if before.parts:
        # Parts rated before a move to Stripe may be finer than Stripe's step.
        amount = rounded_for(subscription, amount - before.amount)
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


def stage_measurement(
    subscription: Subscription,
    period: UsagePeriod,
    strand: Strand,
    earlier: Measured | None,
    amount: Decimal,
    now: datetime,
) -> Measurement:
    """Returns the next part of a stage after the price, which counts no units."""
    return Measurement(
        id=new_measurement_id(now),
        subscription=subscription.id,
        meter=strand.meter,
        period_start=period.start,
        period_end=period.end,
        part=earlier.parts + 1 if earlier else 1,
        quantity=_ZERO,
        amount=amount,
        already_credited=_ZERO,
        currency=subscription.currency,
        plan=None,
        catalog_version=None,
        negotiated_price=None,
        watermark=subscription.usage_watermark,
        rated_at=now,
        stage=strand.stage,
        rate=strand.rate,
    )


def rounded_for(subscription: Subscription, amount: Decimal | Fraction) -> Decimal:
    """Rounds to the smallest amount that the subscription's invoices can have."""
    rounded = round_for_stripe if subscription.stripe_sub_id else round_money
    return rounded(amount, subscription.currency)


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
