"""What both raters check before they invoice early."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from onerater.catalog.pricebook import PriceBook
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import RefusedError
from onerater.rating.money import format_money
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.states import ENDED_IN_STRIPE
from onerater.usage.measurements import Measurement
from onerater.usage.periods import UsagePeriod, period_so_far
from onerater.usage.pricing import price_period


def running_period(subscription: Subscription, book: PriceBook, now: datetime) -> list[UsagePeriod]:
    """Returns its period so far, if it has one. Refuses if it cannot be invoiced early now."""
    s = subscription
    if s.status == "canceled" or s.status in ENDED_IN_STRIPE:
        raise RefusedError(f"{s.id!r} has ended, and its usage is invoiced as it arrives.")
    if s.status in ("moving", "incomplete"):
        raise RefusedError(f"{s.id!r} has not begun in Stripe yet; try again when it has.")
    if s.set_aside:
        raise RefusedError(f"{s.id!r} is set aside, so release it first: {s.set_aside_reason}")
    # A confirmed preview may be older than the last early invoice.
    period = period_so_far(s, book, max(now, s.billed_early_through or now))
    has_ended = period is None and s.usage_closed_through < now
    if has_ended or (not s.is_stripes and s.current_period_end <= now):
        raise RefusedError(f"The regular invoice of {s.id!r} is due, and must be raised first.")
    if period and (reason := price_period(s, book, period.start, period.end).blocked_reason):
        raise RefusedError(f"The usage of {s.id!r} cannot be rated: {reason}")
    return [period] if period else []


def net_amount(measurements: Sequence[Measurement]) -> Decimal:
    return sum((m.line_amount for m in measurements), Decimal(0))


def reaches_threshold(subscription: Subscription, measurements: Sequence[Measurement]) -> bool:
    threshold = subscription.spend_threshold
    return threshold is not None and net_amount(measurements) >= threshold


def refuse_other_amount(
    engine: Engine, subscription: Subscription, measurements: Sequence[Measurement]
) -> None:
    """Refuses, under the subscription's lock, to bill another amount than was previewed."""
    amount = format_money(net_amount(measurements), subscription.currency)
    refuse_if_changed(engine, f"the usage of:{subscription.id}", {"amount": amount})


def watermark_to_bill(engine: Engine, latest: int) -> int:
    """Leaves the events that have arrived since a confirmed preview to a later invoice."""
    seen = engine.seen.watermark if engine.seen else None
    return latest if seen is None else min(seen, latest)


def note_invoiced(
    connection: Connection,
    engine: Engine,
    subscription: Subscription,
    measurements: Sequence[Measurement],
    *,
    at_threshold: bool,
) -> None:
    action = "spend threshold reached" if at_threshold else "usage invoiced early"
    amount = format_money(net_amount(measurements), subscription.currency)
    record_activity(connection, engine, action, f"subscription:{subscription.id}", amount=amount)
