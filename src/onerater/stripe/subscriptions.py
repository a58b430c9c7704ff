"""Bringing a subscription into line with Stripe. Callers hold the Stripe customer's lock."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.db.pool import Connection
from onerater.stripe.customers import customer_for
from onerater.stripe.findings import review
from onerater.stripe.gateway import Json
from onerater.stripe.invoice_payloads import StripeInvoice, read_invoice
from onerater.stripe.links import Link, load_link, save_link
from onerater.stripe.payloads import to_seconds
from onerater.stripe.periods import Span, close_ended_periods, is_unbroken, known_spans, window_at
from onerater.stripe.session import Session
from onerater.stripe.sightings import (
    Sighting,
    invoice_sightings,
    load_sightings,
    read_sightings,
    store_sightings,
)
from onerater.stripe.subscription_payloads import ENDED, StripeSubscription, read_subscription
from onerater.stripe.taking_on import followed_since, take_on, take_over
from onerater.stripe.terms import update_terms
from onerater.subscriptions.model import Subscription, load_subscription, lock_subscription
from onerater.usage.parking import reroute_events
from onerater.usage.periods import store_periods

# How long we leave Stripe to announce a renewal before we ask; well inside the draft's hour.
WEBHOOK_GRACE = timedelta(minutes=5)

_LOOK_AGAIN_MAX = timedelta(days=1)


def refresh_subscription(session: Session, stripe_sub_id: str) -> Link | None:
    """Reads it afresh. None means that it is left alone."""
    as_of = session.now()
    payload = session.get("/v1/subscriptions/{id}", stripe_sub_id)
    return apply_subscription(session, read_subscription(payload), as_of)


def apply_subscription(
    session: Session, remote: StripeSubscription, as_of: datetime, customer: Json | None = None
) -> Link | None:
    """`remote` was read from Stripe, at `as_of` or just after, and nothing newer is stored."""
    connection = session.connection
    book, link = load_price_book(connection), load_link(connection, remote.id)
    if link is None or link.role == "duplicate":
        return _begin_following(session, book, remote, as_of, link, customer)
    if link.is_holder and remote.main_item(book).period != link.remote.main_item(book).period:
        [(closed_through,)] = connection.execute(
            "SELECT usage_closed_through FROM subscriptions WHERE id = %s", [link.subscription]
        )
        known = find_missed_periods(session, book, remote, max(closed_through, link.owned_from))
    else:
        known = load_sightings(connection, book, remote.id)
    link.remote = remote
    with connection.transaction():
        sightings = _sight(connection, book, remote, as_of, known)
        is_rerouted = _store(session, book, link, sightings, as_of)
    if is_rerouted:
        reroute_events(session.engine)
    return link


def follow_renewal(session: Session, book: PriceBook, link: Link, invoice: StripeInvoice) -> None:
    """Advances on the word of a renewal invoice, and asks Stripe only if that is a surprise."""
    remote = link.remote
    boundary, current = invoice.period.end, remote.main_item(book).period
    if remote.ended_at or current.start >= boundary:
        return
    lines = [line for line in invoice.lines if line.is_recurring]
    ahead = {line.period for line in lines if line.period.start == boundary}
    same_prices = {line.price for line in lines} == {item.price for item in remote.items}
    if not (current.end == boundary and same_prices and len(ahead) == 1):
        refresh_subscription(session, remote.id)
        return
    period = ahead.pop()
    link.remote = replace(remote, items=tuple(replace(i, period=period) for i in remote.items))
    with session.connection.transaction():
        sightings = load_sightings(session.connection, book, remote.id)
        _store(session, book, link, sightings, boundary)


def note_sightings(
    session: Session, book: PriceBook, stripe_sub_id: str, sightings: Sequence[Sighting]
) -> None:
    """Evidence about the past can change which plan priced it."""
    connection = session.connection
    link = load_link(connection, stripe_sub_id)
    if link is None and not any(sighting.names_a_plan(book) for sighting in sightings):
        return
    with connection.transaction():
        is_new = store_sightings(connection, stripe_sub_id, sightings)
        if is_new and link and _lock_if_holder(connection, link):
            known = load_sightings(connection, book, stripe_sub_id)
            if update_terms(connection, book, link, known):
                review(connection, session.now(), [link.subscription])


def is_of_interest(connection: Connection, book: PriceBook, remote: StripeSubscription) -> bool:
    """For one that we do not follow yet."""
    return remote.is_on_a_plan(book) or _namesake(connection, remote.name) is not None


def _begin_following(
    session: Session,
    book: PriceBook,
    remote: StripeSubscription,
    as_of: datetime,
    duplicate: Link | None,
    details: Json | None,
) -> Link | None:
    connection, name = session.connection, duplicate.subscription if duplicate else remote.name
    customer = None
    if namesake := _namesake(connection, name):
        if namesake.stripe_sub_id and namesake.status not in ENDED:
            # We may only have missed its cancellation.
            holder = load_link(connection, namesake.stripe_sub_id)
            with session.customer_lock(holder.remote.customer if holder else remote.customer):
                refresh_subscription(session, namesake.stripe_sub_id)
        find_missed_periods(session, book, remote, remote.created)
    else:
        since = followed_since(connection, book, remote, as_of)
        was_on_a_plan = any(
            s.names_a_plan(book) for s in load_sightings(connection, book, remote.id)
        )
        if not (remote.is_on_a_plan(book) or (was_on_a_plan and remote.created >= since)):
            return None
        if remote.ended_at and remote.ended_at < since:
            return None
        if remote.created >= since:
            find_missed_periods(session, book, remote, remote.created)
        customer = customer_for(session, remote, details)
    with connection.transaction():
        known = load_sightings(connection, book, remote.id)
        sightings = _sight(connection, book, remote, as_of, known)
        if customer:
            link = take_on(connection, session.engine, book, remote, customer, sightings)
        else:
            link = take_over(
                connection, session.engine, remote, lock_subscription(connection, name)
            )
        _store(session, book, link, sightings, as_of, is_new=True)
    reroute_events(session.engine)
    return link


def _namesake(connection: Connection, name: str) -> Subscription | None:
    is_known = connection.execute("SELECT 1 FROM subscriptions WHERE id = %s", [name]).fetchone()
    return load_subscription(connection, name) if is_known else None


def find_missed_periods(
    session: Session, book: PriceBook, remote: StripeSubscription, since: datetime
) -> list[Sighting]:
    """A closed period is final, so a gap in what we know is filled first, from the invoices.

    Returns all the sightings.
    """
    connection = session.connection
    known = load_sightings(connection, book, remote.id)
    if is_unbroken(known_spans(book, remote, known), since):
        return known
    created = {"gte": to_seconds(since)}
    invoices = list(session.each("/v1/invoices", subscription=remote.id, created=created))
    found = [s for p in reversed(invoices) for s in invoice_sightings(book, read_invoice(p))]
    store_sightings(connection, remote.id, found)
    return load_sightings(connection, book, remote.id)


def _sight(
    connection: Connection,
    book: PriceBook,
    remote: StripeSubscription,
    as_of: datetime,
    known: list[Sighting],
) -> list[Sighting]:
    if store_sightings(connection, remote.id, read_sightings(book, remote, as_of, known)):
        return load_sightings(connection, book, remote.id)
    return known


def _store(
    session: Session,
    book: PriceBook,
    link: Link,
    sightings: Sequence[Sighting],
    as_of: datetime,
    *,
    is_new: bool = False,
) -> bool:
    """Returns whether events may now belong elsewhere."""
    connection, spans = session.connection, known_spans(book, link.remote, sightings)
    look_at, is_repriced, has_new_end = None, False, False
    if _lock_if_holder(connection, link):
        is_repriced = update_terms(connection, book, link, sightings)
        subscription = load_subscription(connection, link.subscription)
        store_periods(connection, close_ended_periods(subscription, book, link, spans, as_of))
        has_new_end = _save_progress(connection, subscription, link, spans[-1])
        look_at = _next_look(subscription, book, link, spans, as_of)
    save_link(connection, link, spans[-1].start, look_at)
    if is_new or is_repriced or has_new_end:
        review(connection, session.now(), [link.subscription])
    return is_repriced or has_new_end


def _lock_if_holder(connection: Connection, link: Link) -> bool:
    """A successor under another Stripe customer's lock may have taken its place."""
    if link.is_holder:
        [(holder,)] = connection.execute(
            "SELECT stripe_sub_id FROM subscriptions WHERE id = %s FOR NO KEY UPDATE",
            [link.subscription],
        )
        link.role = "holder" if holder == link.remote.id else "retired"
    return link.is_holder


def _save_progress(
    connection: Connection, subscription: Subscription, link: Link, current: Span
) -> bool:
    """Stripe's periods and trial count only from the start of its ownership."""
    remote, trial_end = link.remote, subscription.trial_end
    if subscription.usage_closed_through >= link.owned_from and remote.trial:
        trial_end = remote.trial.end if remote.trial.end > link.owned_from else trial_end
    ends_at = remote.ended_at or remote.cancel_at
    connection.execute(
        """
        UPDATE subscriptions
        SET status = %(status)s, trial_end = %(trial_end)s, ends_at = %(ends_at)s,
            current_period_start = %(start)s, current_period_end = %(end)s,
            billed_through = %(end)s, usage_closed_through = %(closed_through)s
        WHERE id = %(id)s
        """,
        {
            "id": subscription.id,
            "status": remote.status,
            "trial_end": trial_end,
            "ends_at": ends_at,
            "start": max(current.start, link.owned_from),
            "end": max(current.end, link.owned_from),
            "closed_through": subscription.usage_closed_through,
        },
    )
    return ends_at != subscription.ends_at


def _next_look(
    subscription: Subscription, book: PriceBook, link: Link, spans: Sequence[Span], as_of: datetime
) -> datetime | None:
    if link.remote.ended_at:
        return None
    end = min(spans[-1].end, link.remote.cancel_at or spans[-1].end)
    if end <= as_of:
        # It is paused, or Stripe is late.
        return as_of + min(as_of - end + WEBHOOK_GRACE, _LOOK_AGAIN_MAX)
    if subscription.usage_closed_through < link.owned_from:
        return min(end, link.owned_from) + WEBHOOK_GRACE
    month, _ = window_at(subscription, book, spans, subscription.usage_closed_through)
    return month.end if month.end < end else end + WEBHOOK_GRACE
