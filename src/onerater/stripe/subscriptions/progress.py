"""Storing how far a Stripe subscription has come, and when to look at it next."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.stripe.client.session import Session
from onerater.stripe.findings.refresh import review
from onerater.stripe.payloads.prices import plan_of
from onerater.stripe.payloads.subscriptions import StripeSubscription
from onerater.stripe.store.stripe_sightings import Sighting
from onerater.stripe.store.stripe_subscriptions import Link, save_link
from onerater.stripe.subscriptions.periods import (
    Span,
    close_ended_periods,
    known_spans,
    our_usage_period,
    window_at,
)
from onerater.stripe.subscriptions.terms import update_terms
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.subscriptions.locks import lock_row
from onerater.subscriptions.store.subscriptions.status import mirror_stripe
from onerater.usage.store.usage_periods import store_periods

# How long we leave Stripe to announce a renewal before we ask; well inside the draft's hour.
WEBHOOK_GRACE = timedelta(minutes=5)

_LOOK_AGAIN_MAX = timedelta(days=1)
_RENEWAL_DELAY_MAX = timedelta(days=3)
# Stripe leaves what is on a test clock out of its lists, so reconciling does not see it.
_TEST_CLOCK_LOOK_INTERVAL = timedelta(hours=1)


def store_progress(
    session: Session,
    book: PriceBook,
    link: Link,
    sightings: Sequence[Sighting],
    as_of: datetime,
    *,
    is_new: bool = False,
) -> bool:
    """Stores its terms, ended periods and link. Returns whether events may belong elsewhere."""
    connection, spans = session.connection, known_spans(book, link.remote, sightings)
    look_at, is_repriced, has_new_end, blocked_before = None, False, False, link.blocked_reason
    if lock_if_current(connection, link):
        is_repriced = update_terms(connection, book, link, sightings)
        subscription = load_subscription(connection, link.subscription)
        link.blocked_reason = _reason_to_block(book, link.remote)
        if link.blocked_reason is None:
            store_periods(connection, close_ended_periods(subscription, book, link, spans, as_of))
            link.blocked_reason = _missed_renewal(link.remote, spans[-1], sightings[-1].at, as_of)
        has_new_end = _save_progress(connection, subscription, link, spans)
        look_at = _next_look(subscription, book, link, spans, as_of)
        if look_at and link.remote.test_clock:
            look_at = session.now() + _TEST_CLOCK_LOOK_INTERVAL
    save_link(connection, link, spans[-1].start, look_at)
    # Only the first release followed an attempt, and it opened no finding for one.
    if (
        is_new
        or is_repriced
        or has_new_end
        or link.blocked_reason != blocked_before
        or link.remote.is_attempt
    ):
        review(connection, session.now(), [link.subscription])
    return is_repriced or has_new_end


def _reason_to_block(book: PriceBook, remote: StripeSubscription) -> str | None:
    """Returns what keeps us from trusting its periods, unless it has ended and has no more."""
    reasons, period = list(remote.unhandled), remote.main_item(book).period
    if any(item.period != period for item in remote.items if plan_of(book, [item.price])):
        reasons.append("two of its plans renew on different dates")
    return None if remote.ended_at else "; ".join(reasons) or None


def _missed_renewal(
    remote: StripeSubscription, current: Span, unchanged_since: datetime, as_of: datetime
) -> str | None:
    is_overdue = as_of > max(current.end, unchanged_since) + _RENEWAL_DELAY_MAX
    if is_overdue and not (remote.is_paused or remote.ended_at):
        return f"it is {remote.status}, but was not renewed on {current.end.date()}"
    return None


def lock_if_current(connection: Connection, link: Link) -> bool:
    """Locks our subscription, and returns whether the link is still its current one.

    A successor under another Stripe customer's lock may have taken its place.
    """
    if link.is_current:
        row = lock_row(connection, link.subscription)
        link.role = "holder" if row and row.stripe_sub_id == link.remote.id else "retired"
    return link.is_current


def _save_progress(
    connection: Connection, subscription: Subscription, link: Link, spans: Sequence[Span]
) -> bool:
    """Stores Stripe's status and dates, and returns whether its end has changed.

    Its periods and trial count only from the start of its ownership.
    """
    remote, trial_end, current = link.remote, subscription.trial_end, spans[-1]
    postponed = [span.start for span in spans if span.is_postponement]
    if postponed:
        trial_end = trial_end if trial_end and trial_end <= postponed[0] else None
    elif subscription.usage_closed_through >= link.owned_from and remote.trial:
        trial_end = remote.trial.end if remote.trial.end > link.owned_from else trial_end
    ends_at = remote.ended_at or remote.cancel_at
    mirror_stripe(
        connection,
        subscription,
        remote.status,
        trial_end=trial_end,
        ends_at=ends_at,
        period_start=max(current.start, link.owned_from),
        period_end=max(current.end, link.owned_from),
    )
    return ends_at != subscription.ends_at


def _next_look(
    subscription: Subscription, book: PriceBook, link: Link, spans: Sequence[Span], as_of: datetime
) -> datetime | None:
    if link.remote.ended_at:
        return None
    end = min(spans[-1].end, link.remote.cancel_at or spans[-1].end)
    if link.blocked_reason:
        return as_of + _LOOK_AGAIN_MAX
    if end <= as_of and not link.remote.is_paused:
        # Stripe is late.
        return as_of + min(as_of - end + WEBHOOK_GRACE, _LOOK_AGAIN_MAX)
    if subscription.usage_closed_through < link.owned_from:
        ours = our_usage_period(subscription, book, subscription.usage_closed_through)
        coming = [each for each in (ours.end, end) if each > as_of]
        return min([link.owned_from, *coming]) + WEBHOOK_GRACE
    month, _ = window_at(subscription, book, spans, subscription.usage_closed_through)
    if link.remote.is_paused:
        return month.end
    return month.end if month.end < end else end + WEBHOOK_GRACE
