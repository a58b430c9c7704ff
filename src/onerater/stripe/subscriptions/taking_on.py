"""Beginning to follow a Stripe subscription: as a new one, or in place of an earlier rater."""

from collections.abc import Sequence
from datetime import datetime

from onerater.catalog.pricebook import PriceBook
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input, parse_input
from onerater.rating.periods import Period
from onerater.stripe.payloads.subscriptions import ENDED, StripeSubscription
from onerater.stripe.store.stripe_subscriptions import Link, retire
from onerater.stripe.subscriptions.customers import link_customer
from onerater.stripe.subscriptions.periods import known_spans, span_at, usage_start_at
from onerater.stripe.subscriptions.sightings import SECOND, Sighting
from onerater.stripe.subscriptions.terms import update_terms
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.customers import insert_customers
from onerater.usage.periods import close_period
from onerater.usage.store.routing_changes import note_routing_change
from onerater.usage.store.usage_periods import store_periods


class _Metadata(Input):
    onerater_subscription: Id


def followed_since(
    connection: Connection, book: PriceBook, remote: StripeSubscription, now: datetime
) -> datetime:
    """From when we would have taken on a subscription on these prices, had we heard of it."""
    [(connected_at,)] = connection.execute("SELECT connected_at FROM stripe_progress")
    prices = {item.price for item in remote.items}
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
    """Its usage is ours from the period now running, or from its start if we only heard late."""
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
    connection.execute(
        """
        INSERT INTO subscriptions (
            id, customer, currency, timezone, status, stripe_sub_id, started_at, created_at,
            current_period_end, billed_through, usage_from, usage_closed_through)
        SELECT %s, %s, %s, %s, %s, %s, %s, %s, at, at, at, at FROM (SELECT %s AS at) start
        """,
        [
            *(name, customer.id, remote.currency, customer.timezone, remote.status, remote.id),
            *(started_at, now, period_start),
        ],
    )
    update_terms(connection, book, link, sightings)
    usage_from = usage_start_at(load_subscription(connection, name), book, spans, instant)
    connection.execute(
        "UPDATE subscriptions SET usage_from = %(at)s, usage_closed_through = %(at)s"
        " WHERE id = %(id)s",
        {"at": max(usage_from, period_start), "id": name},
    )
    _begin_ownership(connection, engine, link, customer.id)
    return link


def take_over(
    connection: Connection, engine: Engine, remote: StripeSubscription, subscription: Subscription
) -> Link:
    """The Stripe subscription is tagged with the id of one that exists, which is locked."""
    is_ours, has_ended = subscription.stripe_sub_id is None, subscription.status in ENDED
    start = subscription.billed_through if is_ours else subscription.usage_closed_through
    is_history = remote.ended_at is not None and remote.ended_at <= start
    if (is_history and subscription.status != "moving") or not (is_ours or has_ended):
        role = "retired" if remote.ended_at else "duplicate"
        return Link(remote, subscription.id, role, start, start, remote.created)
    if subscription.stripe_sub_id:
        retire(connection, subscription.stripe_sub_id)
    if has_ended:
        _skip_time_without_subscription(connection, subscription, remote.started_at)
        start = max(start, remote.started_at)
    start = end_ownership(connection, subscription.id, start)
    connection.execute(
        "DELETE FROM terms WHERE subscription = %s AND starts_at >= %s", [subscription.id, start]
    )
    connection.execute(
        "UPDATE subscriptions SET stripe_sub_id = %s, usage_closed_through = %s, invoice_at = NULL,"
        " set_aside = NULL, set_aside_reason = NULL, credit_unused_seats = false WHERE id = %s",
        [remote.id, subscription.usage_closed_through, subscription.id],
    )
    connection.execute(
        """
        UPDATE rater_moves
        SET state = CASE destination WHEN 'stripe' THEN 'done' ELSE 'abandoned' END
        WHERE subscription = %s AND state IN ('ready', 'sent')
        """,
        [subscription.id],
    )
    link = Link(remote, subscription.id, "holder", start, start, remote.created)
    _begin_ownership(connection, engine, link, subscription.customer)
    return link


def end_ownership(connection: Connection, subscription_id: str, end: datetime) -> datetime:
    """Ends the latest ownership, no earlier than it began, and returns when."""
    [(ends_at,)] = connection.execute(
        """
        UPDATE ownerships SET ends_at = greatest(starts_at, %s)
        WHERE id = (SELECT id FROM ownerships WHERE subscription = %s
                    ORDER BY starts_at DESC, id DESC LIMIT 1)
        RETURNING ends_at
        """,
        [end, subscription_id],
    )
    assert isinstance(ends_at, datetime)
    return ends_at


def _skip_time_without_subscription(
    connection: Connection, subscription: Subscription, restart: datetime
) -> None:
    """Usage periods leave no gap, so the time in between becomes one that is never rated."""
    if subscription.usage_closed_through < restart:
        gap = Period(subscription.usage_closed_through, restart)
        store_periods(connection, [close_period(subscription, restart, gap, is_trial=True)])
        connection.execute("INSERT INTO lapses VALUES (%s, %s, %s)", [subscription.id, *gap])
        note_routing_change(connection, [subscription.id])


def _begin_ownership(connection: Connection, engine: Engine, link: Link, customer: str) -> None:
    connection.execute(
        "INSERT INTO ownerships (subscription, rater, starts_at, stripe_sub_id)"
        " VALUES (%s, 'stripe', %s, %s)",
        [link.subscription, link.owned_from, link.remote.id],
    )
    link_customer(connection, customer, link.remote.customer)
    record_activity(
        connection,
        engine,
        "held by Stripe",
        f"subscription:{link.subscription}",
        stripe_sub_id=link.remote.id,
        starts_at=link.owned_from,
    )
