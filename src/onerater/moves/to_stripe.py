"""Handing a subscription that we bill to Stripe."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from onerater.billing.preview import InvoicePreview
from onerater.catalog.pricebook import PriceBook
from onerater.changes.applying import apply_change
from onerater.changes.terms import invoice_at_once
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import RefusedError
from onerater.moves.differences import refuse_unless_accepted
from onerater.moves.in_stripe.creating import adopt_created
from onerater.moves.in_stripe.customers import has_card, prepare_stripe_customer
from onerater.moves.planning import (
    AFTER_THE_SWEEP,
    Planned,
    plan_move_to_stripe,
    refuse_if_it_cannot_move,
)
from onerater.moves.records import has_settled, record_move, try_to_advance, view_move, with_plan
from onerater.moves.requests import Move, MoveToStripe
from onerater.stripe.client.session import Session, open_session
from onerater.stripe.payloads.fields import dig
from onerater.stripe.payloads.subscriptions import CUSTOMER_KEY, SUBSCRIPTION_KEY
from onerater.stripe.store.card_collections import close_card_collections
from onerater.stripe.store.rater_moves import make_ready_again, unfinished_move
from onerater.subscriptions.loading import load_subscription, lock_subscription
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.charges import uninvoiced_charges
from onerater.subscriptions.store.ownerships import end_ownership
from onerater.subscriptions.store.subscriptions.status import start_move_to_stripe


def move_to_stripe(
    engine: Engine, subscription_id: str, request: MoveToStripe | None = None
) -> Move:
    """Moves a subscription whose customer's card Stripe has, or retries a move that is stuck."""
    request = request or MoveToStripe()
    with open_session(engine) as session:
        if load_subscription(session.connection, subscription_id).status == "moving":
            return _try_again(session, subscription_id, request)
        return begin_move_to_stripe(session, subscription_id, request)


def begin_move_to_stripe(
    session: Session, name: str, request: MoveToStripe, accepted: Mapping[str, str] | None = None
) -> Move:
    """Ends our billing and stores the move. `accepted` has differences accepted some time ago."""
    connection, planned = session.connection, plan_move_to_stripe(session, name, request)
    customer = planned.move.subscription.customer
    if not (
        planned.stripe_customer and (request.payment_method or has_card(planned.stripe_customer))
    ):
        raise RefusedError(
            f"Stripe has no card for {customer!r}: collect one with a Checkout link instead."
        )
    if session.engine.is_preview:
        planned.move.invoices += bill_what_is_ours(session.engine, name)
        return planned.move
    if accepted is not None:
        for difference in planned.move.differences:
            difference.is_accepted = accepted.get(difference.name) == difference.description
    refuse_unless_accepted(name, planned.move.differences)
    stripe_customer = planned.stripe_customer["id"]
    with session.customer_lock(stripe_customer):
        planned.move.invoices += bill_what_is_ours(session.engine, name)
        prepare_stripe_customer(session, customer, is_reverse_charged=planned.is_reverse_charged)
        parameters = planned.make_in_stripe(session) | _stripe_parameters(planned, request)
        with connection.transaction():
            _end_our_ownership(session, planned)
            move_id = record_move(
                session, planned.move, stripe_customer, parameters, planned.anchor
            )
        return with_plan(try_to_advance(session, name, "stripe", move_id), planned.move)


def bill_what_is_ours(engine: Engine, name: str) -> list[InvoicePreview]:
    """Invoices its prorations and charges, which the sweep cannot once Stripe has it."""
    with engine.db.connection() as connection:
        if not _has_unbilled(connection, load_subscription(connection, name)):
            return []
    invoices = apply_change(engine, name, _bill_at_once).invoices
    return [invoice for invoice in invoices if invoice.due_at <= engine.now()]


def _has_unbilled(connection: Connection, subscription: Subscription) -> bool:
    charge = uninvoiced_charges(connection, [subscription.id])
    end = subscription.billed_through
    is_prorated = any(not term.is_settled and term.starts_at < end for term in subscription.terms)
    return bool(charge) or is_prorated


def _bill_at_once(
    connection: Connection, subscription: Subscription, book: PriceBook, now: datetime
) -> datetime:
    return invoice_at_once(connection, subscription, now)


def _end_our_ownership(session: Session, planned: Planned) -> None:
    connection, name = session.connection, planned.move.subscription.id
    subscription = lock_subscription(connection, name)
    refuse_if_it_cannot_move(subscription, session.now())
    if _has_unbilled(connection, subscription) or subscription.current_period_end <= session.now():
        raise RefusedError(f"{name!r} has something unbilled. {AFTER_THE_SWEEP}")
    then, now = planned.move.subscription, view_move(session, name, "stripe").subscription
    if (then.billed_through, then.terms) != (now.billed_through, now.terms):
        raise RefusedError(f"{name!r} was changed or billed just now. Ask again.")
    end_ownership(connection, name, subscription.billed_through)
    start_move_to_stripe(connection, subscription)
    close_card_collections(connection, name)


def _stripe_parameters(planned: Planned, request: MoveToStripe) -> dict[str, Any]:
    subscription = planned.move.subscription
    return {
        "customer": planned.stripe_customer and planned.stripe_customer["id"],
        # Not sent: it says whose time the first charge is worked out by.
        "test_clock": dig(planned.stripe_customer, "test_clock"),
        "default_payment_method": request.payment_method,
        "automatic_tax": {"enabled": request.automatic_tax},
        "metadata": {SUBSCRIPTION_KEY: subscription.id, CUSTOMER_KEY: subscription.customer},
    }


def _try_again(session: Session, name: str, request: MoveToStripe) -> Move:
    connection = session.connection
    if session.engine.is_preview or (move := unfinished_move(connection, name)) is None:
        return view_move(session, name, "stripe")
    with session.customer_lock(move.stripe_customer):
        move = unfinished_move(connection, name)
        if not move or adopt_created(session, move) or not has_settled(session, move):
            return view_move(session, name, "stripe")
        card = {"default_payment_method": request.payment_method} if request.payment_method else {}
        with connection.transaction():
            make_ready_again(connection, move.id, (move.parameters or {}) | card)
            record_activity(connection, session.engine, "move tried again", f"subscription:{name}")
        return try_to_advance(session, name, "stripe", move.id)
