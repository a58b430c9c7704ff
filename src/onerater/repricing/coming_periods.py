"""A subscription's periods and prices to come, on either rater."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from onerater.billing.fee_periods import bill_next_period
from onerater.billing.preview import LOOK_AHEAD_MAX
from onerater.catalog.pricebook import PriceBook
from onerater.invoices.lines import net_of
from onerater.rating.periods import Period
from onerater.subscriptions.calendar import fees_due_at, is_in_trial, usage_period_at
from onerater.subscriptions.model import Subscription
from onerater.usage.pricing import price_period


class Priced(NamedTuple):
    """A period, the boundary at which it is billed, and whatever decides its cost."""

    due_at: datetime
    period: Period
    terms: object


def unclosed_usage_periods(subscription: Subscription, book: PriceBook) -> Iterator[Period]:
    """Yields the usage periods to come, assuming that Stripe keeps its billing day."""
    start, last = subscription.usage_closed_through, subscription.ends_at
    while last is None or start < last:
        end = usage_period_at(subscription, book, start).end
        yield Period(start, min(end, last or end))
        start = end


def running_usage_period(
    subscription: Subscription, book: PriceBook, now: datetime
) -> Period | None:
    """Returns the running usage period: the first before it starts, and None after its end."""
    return next((p for p in unclosed_usage_periods(subscription, book) if now < p.end), None)


def usage_to_come(subscription: Subscription, book: PriceBook, now: datetime) -> Iterator[Priced]:
    for period in unclosed_usage_periods(subscription, book):
        if period.start > now + LOOK_AHEAD_MAX:
            return
        if not is_in_trial(subscription, period.start):
            pricing = price_period(subscription, book, *period)
            prices = {meter: [s.price for s in each] for meter, each in pricing.prices.items()}
            yield Priced(period.end, period, (prices, pricing.blocked_reason))


def seats_to_come(subscription: Subscription, book: PriceBook, now: datetime) -> Iterator[Priced]:
    """Yields each coming period's cost of seats, unless Stripe prices them."""
    if subscription.is_stripes:
        return
    ahead, horizon = replace(subscription), subscription.ends_at or now + LOOK_AHEAD_MAX
    while (start := ahead.billed_through) < horizon:
        due_at, cost = fees_due_at(ahead, book), net_of(bill_next_period(ahead, book))
        yield Priced(due_at, Period(start, ahead.billed_through), cost)
