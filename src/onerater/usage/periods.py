"""Closing usage periods. Rating them is a separate step, which may have to wait."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from onerater.catalog.pricebook import PriceBook
from onerater.rating.periods import Period
from onerater.subscriptions.calendar import INSTANT, is_in_trial, usage_period_at
from onerater.subscriptions.model import Subscription


@dataclass(slots=True)
class UsagePeriod:
    subscription: str
    start: datetime
    end: datetime
    full_seconds: Decimal
    is_trial: bool
    is_rated: bool = False
    # Set while it is running, to its expected end. `end` is then how far it is counted.
    runs_until: datetime | None = None


def close_period(
    subscription: Subscription, end: datetime, whole: Period, *, is_trial: bool
) -> UsagePeriod:
    """Ends the running period at `end`, in memory. `whole` is what it was meant to span."""
    start, subscription.usage_closed_through = subscription.usage_closed_through, end
    return UsagePeriod(subscription.id, start, end, _seconds(whole), is_trial)


def period_so_far(subscription: Subscription, book: PriceBook, now: datetime) -> UsagePeriod | None:
    """Returns the first period that is not closed, counted up to `now`, if it is running then."""
    s, start = subscription, subscription.usage_closed_through
    whole = usage_period_at(s, book, start)
    end = min(whole.end, s.ends_at or whole.end)
    if not start < now < end:
        return None
    return UsagePeriod(s.id, start, now, _seconds(whole), is_in_trial(s, start), runs_until=end)


def close_periods_through(
    subscription: Subscription, book: PriceBook, instant: datetime
) -> list[UsagePeriod]:
    """Closes, in memory, each period that has ended by `instant`; a cancellation ends one early."""
    closed = []
    while (start := subscription.usage_closed_through) < instant:
        whole = usage_period_at(subscription, book, start)
        end = min(whole.end, subscription.ends_at or whole.end)
        if not start < end <= instant:
            break
        is_trial = is_in_trial(subscription, start)
        closed.append(close_period(subscription, end, whole, is_trial=is_trial))
    return closed


def close_running_periods(
    subscription: Subscription, book: PriceBook, now: datetime
) -> list[UsagePeriod]:
    """Closes, in memory, everything up to the end of the period running now, to look ahead."""
    instant = max(now, subscription.usage_closed_through)
    end = usage_period_at(subscription, book, instant).end
    return close_periods_through(subscription, book, end)


def _seconds(period: Period) -> Decimal:
    return Decimal((period.end - period.start) // INSTANT).scaleb(-6)
