"""Closing usage periods at the boundaries that Stripe has given."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from onerater.catalog.pricebook import PriceBook
from onerater.rating.periods import Period, period_at
from onerater.stripe.payloads.subscriptions import StripeSubscription, main_price
from onerater.stripe.store.stripe_sightings import Facts, Sighting
from onerater.stripe.store.stripe_subscriptions import Link
from onerater.stripe.subscriptions.sightings import SECOND, is_on_cycle
from onerater.subscriptions.calendar import is_in_trial, usage_period_at
from onerater.subscriptions.model import Subscription
from onerater.usage.periods import UsagePeriod, close_period

_AT_CREATION = timedelta(minutes=1)


class Span(NamedTuple):
    """One of Stripe's periods as it was announced; the next may have begun before its end."""

    start: datetime
    end: datetime
    months: int | None
    is_trial: bool
    # Stripe calls it a trial, but it only moves the billing date of one that has paid before.
    is_postponement: bool = False


def known_spans(
    book: PriceBook, remote: StripeSubscription, sightings: Sequence[Sighting]
) -> list[Span]:
    """Returns Stripe's periods that we know of, oldest first, ending with the current one."""
    item, spans = remote.main_item(book), dict[datetime, Span]()
    # An invoice does not show its interval, but a price never changes its own.
    months_of = {
        main_price(book, facts.quantities): facts.months
        for _, _, facts in sightings
        if facts.quantities and facts.months
    } | {item.price: item.months}
    for _, _, facts in sightings:
        if facts.period and facts.period.start < item.period.start:
            start = facts.period.start
            if facts.is_trial is not None:
                spans[start] = Span(*facts.period, facts.months, facts.is_trial)
            elif start not in spans:
                months = months_of.get(main_price(book, facts.quantities or {}))
                is_trial = _was_trial(book, remote, facts.period, facts, sightings)
                spans[start] = Span(*facts.period, months, is_trial)
    current = Span(*item.period, item.months, remote.is_trial_at(item.period.start))
    return _with_postponements(remote, [*sorted(spans.values()), current])


def _was_trial(
    book: PriceBook,
    remote: StripeSubscription,
    period: Period,
    invoiced: Facts,
    sightings: Sequence[Sighting],
) -> bool:
    """Says whether a period that is known only from its invoice was a trial.

    The subscription alone cannot say: a later trial replaces the first one's dates or, in classic
    billing mode, stretches them over the paid periods in between.
    """
    if invoiced.looks_like_trial is False or remote.trial is None:
        return False
    if not invoiced.looks_like_trial or period.start >= remote.trial.start:
        return remote.is_trial_at(period.start)
    # A whole cycle at no charge may just be a free price's.
    is_off_cycle = remote.main_item(book).months is not None and not is_on_cycle(*period)
    return is_off_cycle or any(
        facts.looks_like_trial is False and facts.quantities == invoiced.quantities
        for _, _, facts in sightings
    )


def _with_postponements(remote: StripeSubscription, spans: list[Span]) -> list[Span]:
    """Marks later trials as postponements: only the first, however extended, is free."""
    start = min(spans[0].start, remote.trial.start if remote.trial else spans[0].start)
    is_free = start <= remote.created + _AT_CREATION
    for index, span in enumerate(spans):
        is_free = is_free and span.is_trial
        if span.is_trial and not is_free:
            spans[index] = span._replace(is_trial=False, is_postponement=True)
    return spans


def span_at(spans: Sequence[Span], instant: datetime) -> Span | None:
    return next((span for span in reversed(spans) if span.start <= instant), None)


def is_unbroken(spans: Sequence[Span], since: datetime) -> bool:
    """Says whether each period since then began as the one before ran out, leaving none out."""
    first = span_at(spans, since)
    return first is not None and all(
        earlier.end == later.start for earlier, later in pairwise(spans[spans.index(first) :])
    )


def close_ended_periods(
    subscription: Subscription, book: PriceBook, link: Link, spans: Sequence[Span], as_of: datetime
) -> list[UsagePeriod]:
    """Closes ended periods in memory. At `as_of`, the last span was still the current one."""
    closed, ended_at = [], link.remote.ended_at
    resumed = [span for last, span in pairwise(spans) if _is_resumption(subscription, last, span)]
    starts = [span.start for span in spans if span not in resumed]
    while ended_at is None or subscription.usage_closed_through < ended_at:
        start = subscription.usage_closed_through
        if start < link.owned_from:
            whole = our_usage_period(subscription, book, start)
            is_trial, boundaries = is_in_trial(subscription, start), [link.owned_from]
        else:
            whole, is_trial = window_at(subscription, book, spans, start)
            boundaries = [later for later in starts if later > start]
        end = min(whole.end, ended_at or whole.end, *boundaries)
        is_in_current_period = start >= link.owned_from and not boundaries
        # Our clock can end a month inside Stripe's period, but only Stripe ends the period itself,
        # unless it is paused and will not.
        awaits_stripe = is_in_current_period and end >= spans[-1].end and not link.remote.is_paused
        if not ended_at and (end > max(as_of, spans[-1].start) or awaits_stripe):
            break
        closed.append(close_period(subscription, end, whole, is_trial=is_trial))
    return closed


def our_usage_period(subscription: Subscription, book: PriceBook, instant: datetime) -> Period:
    """Returns the period around an instant before Stripe's ownership, by our own calendar."""
    return usage_period_at(replace(subscription, current_period_start=None), book, instant)


def _is_resumption(subscription: Subscription, last: Span, span: Span) -> bool:
    """Says whether the span only ends a pause on the same cycle, so the usage period goes on."""
    if not span.months or span.months != last.months or last.is_trial or span.is_postponement:
        return False
    anchor = subscription.term_at(span.start).anchor
    cycle = period_at(anchor, span.months, "UTC", span.start)
    is_unchanged = anchor == subscription.term_at(span.start - SECOND).anchor
    return is_unchanged and cycle.start < span.start and cycle.end == span.end


def usage_start_at(
    subscription: Subscription, book: PriceBook, spans: Sequence[Span], instant: datetime
) -> datetime:
    """Returns when the running usage period began: on a longer plan, perhaps its month."""
    month, _ = window_at(subscription, book, spans, min(instant, spans[-1].end - SECOND))
    span = span_at(spans, instant)
    return max(month.start, span.start) if span else month.start


def window_at(
    subscription: Subscription, book: PriceBook, spans: Sequence[Span], instant: datetime
) -> tuple[Period, bool]:
    """Returns the whole usage period around an instant of Stripe's, and whether it is a trial."""
    span = span_at(spans, instant)
    months = (span or spans[0]).months
    whole = period_at(subscription.term_at(instant).anchor, months or 1, "UTC", instant)
    if span and instant < span.end:
        if span.is_trial:
            return Period(span.start, span.end), True
        # A first or last period can be part of a cycle, and averages divide by the whole.
        is_in_cycle = span.is_postponement or (whole.start <= span.start and span.end <= whole.end)
        if not (months and is_in_cycle):
            whole = Period(span.start, span.end)
    on_cycle = replace(
        subscription, current_period_start=whole.start, current_period_end=whole.end, trial_end=None
    )
    return usage_period_at(on_cycle, book, instant), False
