"""Beginning to follow a Stripe subscription: as a new one, or in place of an earlier rater."""

from collections.abc import Sequence
from datetime import datetime

from onerater.catalog.pricebook import PriceBook
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input, parse_input
from onerater.rating.periods import Period
from onerater.stripe.payloads.subscriptions import StripeSubscription
from onerater.stripe.store import stripe_progress
from onerater.stripe.store.rater_moves import finish_moves_as_stripe_takes_over
from onerater.stripe.store.stripe_sightings import Sighting
from onerater.stripe.store.stripe_subscriptions import Link, Role, retire
from onerater.stripe.subscriptions.periods import known_spans, span_at, usage_start_at
from onerater.stripe.subscriptions.sightings import SECOND
from onerater.stripe.subscriptions.terms import update_terms
from onerater.subscriptions.calendar import INSTANT
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.states import ENDED_IN_STRIPE
from onerater.subscriptions.store.customers import insert_customers, link_customer
from onerater.subscriptions.store.ownerships import begin_ownership, end_ownership
from onerater.subscriptions.store.subscriptions.dates import begin_usage_at
from onerater.subscriptions.store.subscriptions.status import give_to_stripe, insert_stripes
from onerater.subscriptions.store.terms import delete_terms_from
from onerater.usage.periods import close_period
from onerater.usage.store.lapses import store_lapse
from onerater.usage.store.routing_changes import note_routing_change
from onerater.usage.store.usage_periods import rate_again_since, store_periods


class _Metadata(Input):
    onerater_subscription: Id


def followed_since(
    connection: Connection, book: PriceBook, remote: StripeSubscription, now: datetime
) -> datetime:
    """Returns when we would have taken on a subscription on these prices, had we heard of it."""
    connected_at = stripe_progress.load(connection).connected_at
    prices = {item.price for item in remote.items} - book.addon_of_stripe_price.keys()
    named_at = [
        version.effective_from if version.number > 1 else remote.created
        for history in book.plan_versions.values()
        for version in history
        if prices.intersection(version.stripe_prices)
    ]
    return max(connected_at or now, min(named_at, default=remote.created))


def take_on(
    connection: Connection,
    engine: Engine,
    book: PriceBook,
    remote: StripeSubscription,
    customer: Customer,
    sightings: Sequence[Sighting],
    as_of: datetime,
) -> Link:
    """Creates our subscription for one of Stripe's.

    Its usage is ours from the period now running, or from its start if we only heard late.
    """
    name = parse_input(_Metadata, {"onerater_subscription": remote.name}).onerater_subscription
    now, spans = engine.now(), known_spans(book, remote, sightings)
    instant = max(spans[-1].start, remote.ended_at - SECOND if remote.ended_at else as_of)
    if remote.created >= followed_since(connection, book, remote, now):
        priced = [sighting for sighting in sightings if sighting.facts.quantities]
        on_a_plan = next((s for s in priced if s.names_a_plan(book)), priced[0])
        instant = remote.created if on_a_plan is priced[0] else on_a_plan.at
    span = span_at(spans, instant)
    period_start = span.start if span else instant
    started_at = min(remote.started_at, period_start)
    link = Link(remote, name, "holder", started_at, instant, period_start)
    insert_customers(connection, [customer], now)
    insert_stripes(
        connection,
        name,
        customer=customer.id,
        currency=remote.currency,
        timezone=customer.timezone,
        status=remote.status,
        stripe_sub_id=remote.id,
        started_at=started_at,
        period_start=period_start,
        now=now,
    )
    update_terms(connection, book, link, sightings)
    usage_from = usage_start_at(load_subscription(connection, name), book, spans, instant)
    begin_usage_at(connection, name, max(usage_from, period_start))
    _begin_ownership(connection, engine, link, customer.id)
    return link


def take_over(
    connection: Connection, engine: Engine, remote: StripeSubscription, subscription: Subscription
) -> Link:
    """Gives Stripe the locked subscription that `remote` is tagged with, if it is free to take.

    Otherwise `remote` is only linked to it, as a duplicate or as history.
    """
    is_ours, has_ended = subscription.stripe_sub_id is None, subscription.status in ENDED_IN_STRIPE
    start = subscription.billed_through if is_ours else subscription.usage_closed_through
    is_history = remote.ended_at is not None and remote.ended_at <= start
    if (is_history and subscription.status != "moving") or not (is_ours or has_ended):
        role: Role = "retired" if remote.ended_at else "duplicate"
        return Link(remote, subscription.id, role, start, start, remote.created)
    if subscription.stripe_sub_id:
        retire(connection, subscription.stripe_sub_id)
    if has_ended:
        if subscription.contract:
            # Its last shortfall was measured for an end that no longer stands.
            rate_again_since(connection, subscription.id, start - INSTANT)
        _skip_time_without_subscription(connection, subscription, remote.started_at)
        start = max(start, remote.started_at)
    start = end_ownership(connection, subscription.id, start)
    delete_terms_from(connection, subscription.id, start)
    give_to_stripe(connection, subscription, remote.id, remote.status)
    finish_moves_as_stripe_takes_over(connection, subscription.id)
    link = Link(remote, subscription.id, "holder", start, start, remote.created)
    _begin_ownership(connection, engine, link, subscription.customer)
    return link


def _skip_time_without_subscription(
    connection: Connection, subscription: Subscription, restart: datetime
) -> None:
    """Closes the time in between as a period that is never rated, since periods leave no gap."""
    if subscription.usage_closed_through < restart:
        gap = Period(subscription.usage_closed_through, restart)
        store_periods(connection, [close_period(subscription, restart, gap, is_trial=True)])
        store_lapse(connection, subscription.id, gap)
        note_routing_change(connection, [subscription.id])


def _begin_ownership(connection: Connection, engine: Engine, link: Link, customer: str) -> None:
    begin_ownership(connection, link.subscription, link.owned_from, link.remote.id)
    link_customer(connection, customer, link.remote.customer)
    record_activity(
        connection,
        engine,
        "held by Stripe",
        f"subscription:{link.subscription}",
        stripe_sub_id=link.remote.id,
        starts_at=link.owned_from,
    )
