"""Where a subscription's seat and usage periods begin and end."""

from dataclasses import replace
from datetime import datetime, timedelta

from onerater.catalog.pricebook import PriceBook
from onerater.rating.periods import Period, period_at, start_of_month
from onerater.subscriptions.model import Subscription, Term

INSTANT = timedelta(microseconds=1)


def calendar_term(subscription: Subscription, instant: datetime) -> Term:
    """Returns the term whose anchor and intervals rule. A new interval waits for its anchor."""
    for term in reversed(subscription.terms):
        if term.starts_at <= instant and term.anchor <= instant:
            return term
    return subscription.term_at(instant)


def is_in_trial(subscription: Subscription, instant: datetime) -> bool:
    return subscription.trial_end is not None and instant < subscription.trial_end


def seat_period_at(subscription: Subscription, book: PriceBook, instant: datetime) -> Period:
    """Returns the whole period on our own clock, not cut short by a cancellation."""
    period = _our_period_at(subscription, book, instant, for_usage=False)
    if (start := subscription.prorated_start) and period.start < start <= instant:
        return Period(start, period.end)
    return period


def fees_due_at(subscription: Subscription, book: PriceBook) -> datetime:
    """Returns when the first period that is not billed falls due."""
    start = subscription.billed_through
    return seat_period_at(subscription, book, start).end if subscription.fees_in_arrears else start


def anchor_from(subscription: Subscription, start: datetime) -> datetime:
    """Returns the anchor of periods that are counted afresh from `start`."""
    is_prorated = start == subscription.prorated_start
    return start_of_month(start, subscription.timezone) if is_prorated else start


def usage_period_at(subscription: Subscription, book: PriceBook, instant: datetime) -> Period:
    """Returns the whole usage period, by whichever rater's calendar, for time not yet closed."""
    stripe_start, stripe_end = subscription.current_period_start, subscription.current_period_end
    if stripe_start is None or instant < stripe_start:
        return _our_period_at(subscription, book, instant, for_usage=True)
    if instant >= stripe_end:
        # A forecast, that Stripe keeps its billing day. Only its own word closes such a period.
        as_if_ours = replace(subscription, current_period_start=None, timezone="UTC")
        expected = _our_period_at(as_if_ours, book, instant, for_usage=True)
        return Period(max(expected.start, stripe_end), expected.end)
    term = subscription.term_at(instant)
    plan = book.plan(term.plan) if term.plan else None
    if plan is None or plan.usage_months == plan.months or is_in_trial(subscription, instant):
        return Period(stripe_start, stripe_end)
    month = period_at(term.anchor, plan.usage_months, "UTC", instant)
    return Period(max(month.start, stripe_start), min(month.end, stripe_end))


def next_seat_boundary(subscription: Subscription, book: PriceBook, now: datetime) -> datetime:
    """Returns when "at the period's end" is: never inside time that is billed or running."""
    if now < subscription.started_at:
        return subscription.billed_through
    return max(subscription.billed_through, seat_period_at(subscription, book, now).end)


def next_due(subscription: Subscription, book: PriceBook) -> datetime:
    """Returns the next instant at which the sweep has anything to do."""
    usage_end = usage_period_at(subscription, book, subscription.usage_closed_through).end
    dates = (
        fees_due_at(subscription, book),
        usage_end,
        subscription.ends_at,
        subscription.invoice_at,
    )
    return min(date for date in dates if date is not None)


def _our_period_at(
    subscription: Subscription, book: PriceBook, instant: datetime, *, for_usage: bool
) -> Period:
    if subscription.trial_end is not None and instant < subscription.trial_end:
        return Period(subscription.started_at, subscription.trial_end)
    term = calendar_term(subscription, instant)
    # Only a subscription that Stripe bills can be without a plan; a month is then a guess.
    months = 1
    if term.plan is not None:
        plan = book.plan(term.plan)
        months = plan.usage_months if for_usage else plan.months
    return period_at(term.anchor, months, subscription.timezone, instant)
