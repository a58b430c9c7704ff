"""The frame around every change: lock, change, preview, and then commit or roll back."""

from collections.abc import Callable
from datetime import datetime

import psycopg
from pydantic import BaseModel, Field

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.errors import RefusedError
from onerater.invoicing.preview import InvoicePreview, preview_subscriptions
from onerater.invoicing.sweep import sweep, take_in_waiting_events
from onerater.subscriptions.calendar import next_due
from onerater.subscriptions.creation import NewSubscription, insert_subscriptions, prepare
from onerater.subscriptions.model import Subscription, load_subscription, lock_subscription
from onerater.subscriptions.views import SubscriptionView, get_subscription, view_subscriptions

# Makes the change on a locked subscription, and returns the boundary at which it is billed.
Change = Callable[[Connection, Subscription, PriceBook, datetime], datetime]


class Outcome(BaseModel):
    applied: bool
    subscription: SubscriptionView
    invoices: list[InvoicePreview] = Field(
        description="What the sweep raises up to the invoice that carries the change."
    )
    issued: list[str] = Field(description="The numbers of those that were raised at once.")


def apply_change(engine: Engine, subscription_id: str, change: Change, *, preview: bool) -> Outcome:
    take_in_waiting_events(engine)
    with engine.db.transaction() as connection:
        subscription = lock_subscription(connection, subscription_id)
        _refuse_unless_ours(subscription)
        book, now = load_price_book(connection), engine.now()
        billed_at = change(connection, subscription, book, now)
        due_at = next_due(load_subscription(connection, subscription_id), book)
        connection.execute(
            "UPDATE subscriptions SET current_period_end = %s WHERE id = %s",
            [due_at, subscription_id],
        )
        outcome = _outcome(connection, engine, subscription_id, max(billed_at, due_at))
        if preview:
            raise psycopg.Rollback
    if preview:
        return outcome
    outcome.applied = True
    # The change is durable by now; should this sweep die, the next one raises the invoice.
    if billed_at <= now:
        sweep(
            engine,
            only=[subscription_id],
            unattended=True,
            on_issued=lambda drafts: outcome.issued.extend(draft.number for draft in drafts),
        )
        outcome.subscription = get_subscription(engine, subscription_id)
    take_in_waiting_events(engine)
    return outcome


def preview_new_subscription(engine: Engine, request: NewSubscription) -> Outcome:
    with engine.db.transaction() as connection:
        subscription = prepare(connection, engine, request)
        try:
            insert_subscriptions(connection, [subscription], engine.now())
        except psycopg.errors.UniqueViolation:
            raise RefusedError(f"Subscription {request.id!r} exists already.") from None
        until = max(engine.now(), subscription.billed_through)
        outcome = _outcome(connection, engine, request.id, until)
        raise psycopg.Rollback
    return outcome


def _outcome(connection: Connection, engine: Engine, name: str, until: datetime) -> Outcome:
    return Outcome(
        applied=False,
        subscription=view_subscriptions(connection, [name], engine.now())[0],
        invoices=preview_subscriptions(connection, engine, [name], until),
        issued=[],
    )


def _refuse_unless_ours(subscription: Subscription) -> None:
    if subscription.stripe_sub_id:
        raise RefusedError(
            f"Stripe holds {subscription.id!r}, and alone prices and changes its seats. Do this in "
            f"Stripe: https://dashboard.stripe.com/subscriptions/{subscription.stripe_sub_id}"
        )
    if subscription.status == "moving":
        raise RefusedError(f"{subscription.id!r} is moving to Stripe; change it there afterwards.")
    if subscription.status == "canceled":
        raise RefusedError(f"{subscription.id!r} has ended; create a new subscription.")
