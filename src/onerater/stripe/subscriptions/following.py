"""Bringing a subscription into line with Stripe. Callers have the Stripe customer's lock."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.pool import Connection
from onerater.errors import InvalidInputError
from onerater.stripe.client.gateway import Json, StripeRefusedError
from onerater.stripe.client.session import Session
from onerater.stripe.findings.refresh import review
from onerater.stripe.payloads.fields import to_seconds
from onerater.stripe.payloads.invoices import StripeInvoice, read_invoice
from onerater.stripe.payloads.subscriptions import StripeSubscription, read_subscription
from onerater.stripe.store.rater_moves import make_move_due
from onerater.stripe.store.stripe_sightings import Sighting, store_sightings
from onerater.stripe.store.stripe_subscriptions import Link, load_link, retire
from onerater.stripe.subscriptions.clocks import time_on
from onerater.stripe.subscriptions.customers import customer_for
from onerater.stripe.subscriptions.periods import is_unbroken, known_spans
from onerater.stripe.subscriptions.progress import lock_if_current, store_progress
from onerater.stripe.subscriptions.sightings import (
    SECOND,
    invoice_sightings,
    load_sightings,
    read_sightings,
)
from onerater.stripe.subscriptions.taking_on import followed_since, take_on, take_over
from onerater.stripe.subscriptions.terms import update_terms
from onerater.subscriptions.loading import load_subscription, lock_subscription
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.states import ENDED_IN_STRIPE
from onerater.subscriptions.store.subscriptions.reads import (
    subscription_exists,
    usage_closed_through,
)
from onerater.usage.parking import reroute_events


def refresh_subscription(session: Session, stripe_sub_id: str) -> Link | None:
    """Reads a subscription afresh and applies it. None means that it is left alone."""
    as_of = session.now()
    try:
        payload = session.get("/v1/subscriptions/{id}", stripe_sub_id)
    except StripeRefusedError as refusal:
        link = load_link(session.connection, stripe_sub_id)
        if refusal.status == 404 and link and link.remote.test_clock:
            return _end_with_its_clock(session, link.remote)
        raise
    return apply_subscription(session, read_subscription(payload), as_of)


def _end_with_its_clock(session: Session, remote: StripeSubscription) -> Link | None:
    """Ends one whose test clock was deleted, with all on it: nothing more can be billed."""
    book = load_price_book(session.connection)
    end = remote.ended_at or _time_on_test_clock(session, book, remote)
    apply_subscription(session, replace(remote, status="canceled", ended_at=end), end)
    retire(session.connection, remote.id)
    return load_link(session.connection, remote.id)


def apply_subscription(
    session: Session, remote: StripeSubscription, as_of: datetime, customer: Json | None = None
) -> Link | None:
    """Brings our subscription into line with Stripe's. None means that it is left alone.

    `remote` was read from Stripe, at `as_of` or just after, and nothing newer is stored.
    """
    connection = session.connection
    book, link = load_price_book(connection), load_link(connection, remote.id)
    if remote.test_clock:
        as_of = _time_on_test_clock(session, book, remote)
    if link is None or link.role == "duplicate":
        return _begin_following(session, book, remote, as_of, link, customer)
    if link.is_current and remote.main_item(book).period != link.remote.main_item(book).period:
        closed_through = usage_closed_through(connection, link.subscription)
        known = find_missed_periods(session, book, remote, max(closed_through, link.owned_from))
    else:
        known = load_sightings(connection, book, remote.id)
    before, link.remote = link.remote, remote
    with connection.transaction():
        sightings = _sight(connection, book, remote, as_of, known)
        is_rerouted = store_progress(session, book, link, sightings, as_of)
        if before.cancel_at:
            # It may be moving to us, and what happens to it meanwhile decides whether it still is.
            make_move_due(connection, link.subscription, session.now())
    if is_rerouted:
        reroute_events(session.engine, [link.subscription])
    return link


def _time_on_test_clock(session: Session, book: PriceBook, remote: StripeSubscription) -> datetime:
    """Returns the clock's time, kept inside the period that was read: it may be advancing."""
    period = remote.main_item(book).period
    time = max(time_on(session, remote.test_clock), period.start)
    return time if remote.is_paused else min(time, period.end - SECOND)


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
        store_progress(session, book, link, sightings, boundary)


def note_sightings(
    session: Session, book: PriceBook, stripe_sub_id: str, sightings: Sequence[Sighting]
) -> None:
    """Stores evidence about the past, and corrects the terms if it changes them."""
    connection = session.connection
    link = load_link(connection, stripe_sub_id)
    if link is None and not any(sighting.names_a_plan(book) for sighting in sightings):
        return
    with connection.transaction():
        is_new = store_sightings(connection, stripe_sub_id, sightings)
        if is_new and link and lock_if_current(connection, link):
            known = load_sightings(connection, book, stripe_sub_id)
            if update_terms(connection, book, link, known):
                review(connection, session.now(), [link.subscription])


def is_of_interest(connection: Connection, book: PriceBook, remote: StripeSubscription) -> bool:
    """Says whether to look closer at a subscription that we do not follow yet."""
    if remote.is_attempt:
        return False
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
    if remote.is_attempt:
        if duplicate and remote.ended_at:
            retire(connection, remote.id)
            review(connection, session.now(), [name])
        return None
    if not remote.has_known_status:
        raise InvalidInputError(
            f"Stripe's subscription {remote.id} is not followed yet: its status "
            f"{remote.status!r} is unknown to this version of onerater."
        )
    customer = None
    if namesake := _namesake(connection, name):
        if namesake.stripe_sub_id and namesake.status not in ENDED_IN_STRIPE:
            # We may only have missed its cancellation.
            current = load_link(connection, namesake.stripe_sub_id)
            with session.customer_lock(current.remote.customer if current else remote.customer):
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
        # Only its earlier periods tell a moved billing date from the first trial, extended.
        if remote.created >= since or remote.is_trial_at(remote.main_item(book).period.start):
            find_missed_periods(session, book, remote, remote.created)
        customer = customer_for(session, remote, details)
    with connection.transaction():
        known = load_sightings(connection, book, remote.id)
        sightings = _sight(connection, book, remote, as_of, known)
        if customer:
            link = take_on(connection, session.engine, book, remote, customer, sightings, as_of)
        else:
            link = take_over(
                connection, session.engine, remote, lock_subscription(connection, name)
            )
        store_progress(session, book, link, sightings, as_of, is_new=True)
    reroute_events(session.engine, [link.subscription])
    return link


def _namesake(connection: Connection, name: str) -> Subscription | None:
    return load_subscription(connection, name) if subscription_exists(connection, name) else None


def find_missed_periods(
    session: Session, book: PriceBook, remote: StripeSubscription, since: datetime
) -> list[Sighting]:
    """Fills any gap in the known periods from Stripe's invoices, and returns all the sightings.

    It comes before closing, since a closed period is final.
    """
    connection = session.connection
    known = load_sightings(connection, book, remote.id)
    if is_unbroken(known_spans(book, remote, known), since):
        return known
    created, read_at = {"gte": to_seconds(since)}, None if remote.test_clock else session.now()
    invoices = list(session.each("/v1/invoices", subscription=remote.id, created=created))
    found = [
        sighting
        for payload in reversed(invoices)
        for sighting in invoice_sightings(book, read_invoice(payload), read_at)
    ]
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
