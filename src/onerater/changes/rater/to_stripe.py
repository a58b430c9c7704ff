"""Handing a subscription that we hold to Stripe."""

from datetime import datetime
from typing import Any

from onerater.activity import record_activity
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.changes.applying import apply_change
from onerater.changes.rater.records import (
    close_card_collections,
    has_settled,
    insert_move,
    parameters_as_json,
    try_to_advance,
    view_move,
)
from onerater.changes.rater.requests import Move, MoveToStripe, StripeTerms
from onerater.changes.terms import invoice_at_once
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.errors import RefusedError
from onerater.stripe.moves import (
    adopt_created,
    unfinished_move,
)
from onerater.stripe.offers import card_on_file, read_offer
from onerater.stripe.session import Session, open_session
from onerater.stripe.subscription_payloads import CUSTOMER_KEY, SUBSCRIPTION_KEY
from onerater.stripe.taking_on import end_ownership
from onerater.subscriptions.customers import load_customer
from onerater.subscriptions.model import Subscription, load_subscription, lock_subscription

_AFTER_THE_SWEEP = "Try again once what is due has been invoiced, usually within a minute."


def move_to_stripe(
    engine: Engine,
    subscription_id: str,
    request: MoveToStripe | None = None,
    *,
    preview: bool = False,
) -> Move:
    """For a customer whose card Stripe has. Asked again, it retries a move that is stuck."""
    request = request or MoveToStripe()
    with open_session(engine) as session:
        if load_subscription(session.connection, subscription_id).status == "moving":
            if not preview:
                _try_again(session, subscription_id, request)
            return view_move(session, subscription_id, "stripe", preview=preview)
        return begin_move_to_stripe(session, subscription_id, request, preview=preview)


def begin_move_to_stripe(
    session: Session, name: str, request: MoveToStripe, *, preview: bool
) -> Move:
    connection = session.connection
    planned = preview_move_to_stripe(session, name, request)
    customer = load_customer(connection, planned.subscription.customer)
    stripe_customer = customer.stripe_customer_id
    if not (stripe_customer and (request.payment_method or card_on_file(session, stripe_customer))):
        raise RefusedError(
            f"Stripe has no card for {customer.id!r}: collect one with a Checkout link instead."
        )
    if preview:
        return planned
    with session.customer_lock(stripe_customer):
        if _has_unbilled(connection, load_subscription(connection, name), session.now()):
            apply_change(session.engine, name, _bill_at_once, preview=False)
        with connection.transaction():
            subscription = lock_subscription(connection, name)
            price = _price_for(subscription, load_price_book(connection), request)
            if _has_unbilled(connection, subscription, session.now()):
                raise RefusedError(f"{name!r} has something unbilled. {_AFTER_THE_SWEEP}")
            _end_our_ownership(connection, subscription)
            parameters = _stripe_parameters(subscription, stripe_customer, price, request)
            insert_move(session, name, stripe_customer, parameters)
        try_to_advance(session, name)
    move = view_move(session, name, "stripe", preview=False)
    move.offer, move.invoices = planned.offer, planned.invoices
    return move


def preview_move_to_stripe(session: Session, name: str, request: StripeTerms) -> Move:
    connection = session.connection
    subscription, book = load_subscription(connection, name), load_price_book(connection)
    price = _price_for(subscription, book, request)
    term = subscription.term_at(subscription.billed_through)
    move = view_move(session, name, "stripe", preview=True)
    move.offer = read_offer(session, price, book.plan(str(term.plan)), term.seats)
    if _has_unbilled(connection, subscription, session.now()):
        outcome = apply_change(session.engine, name, _bill_at_once, preview=True)
        move.invoices = [i for i in outcome.invoices if i.due_at <= session.now()]
    return move


def _price_for(subscription: Subscription, book: PriceBook, request: StripeTerms) -> str:
    """Also refuses whatever cannot move."""
    name = subscription.id
    if subscription.stripe_sub_id or subscription.status == "moving":
        raise RefusedError(f"{name!r} is with Stripe, or on its way there, already.")
    if subscription.ends_at or subscription.status == "canceled":
        raise RefusedError(f"{name!r} has ended or is set to; resume it first.")
    if subscription.set_aside:
        raise RefusedError(f"{name!r} is set aside; release it first.")
    if subscription.terms[-1].starts_at > subscription.billed_through:
        raise RefusedError(f"{name!r} has a change that is not billed yet. {_AFTER_THE_SWEEP}")
    if request.automatic_tax and request.tax_rates:
        raise RefusedError("Choose either tax rates or automatic tax.")
    plan = str(subscription.term_at(subscription.billed_through).plan)
    prices = book.plan(plan).stripe_prices
    price = request.price or next(iter(prices), None)
    if price not in prices:
        raise RefusedError(f"Add {price or 'a price'} to the stripe_prices of plan {plan!r} first.")
    return str(price)


def _has_unbilled(connection: Connection, subscription: Subscription, now: datetime) -> bool:
    """Once Stripe has it, the sweep can no longer bill a proration or a charge."""
    charge = connection.execute(
        "SELECT 1 FROM charges WHERE subscription = %s AND invoiced_on IS NULL", [subscription.id]
    ).fetchone()
    end = subscription.billed_through
    is_prorated = any(not term.is_settled and term.starts_at < end for term in subscription.terms)
    return bool(charge) or is_prorated or subscription.current_period_end <= now


def _bill_at_once(
    connection: Connection, subscription: Subscription, book: PriceBook, now: datetime
) -> datetime:
    return invoice_at_once(connection, subscription, now)


def _end_our_ownership(connection: Connection, subscription: Subscription) -> None:
    end_ownership(connection, subscription.id, subscription.billed_through)
    connection.execute(
        "UPDATE subscriptions SET status = 'moving' WHERE id = %s", [subscription.id]
    )
    close_card_collections(connection, subscription.id)


def _stripe_parameters(
    subscription: Subscription, stripe_customer: str, price: str, request: MoveToStripe
) -> dict[str, Any]:
    seats = subscription.term_at(subscription.billed_through).seats
    return {
        "customer": stripe_customer,
        "items": [{"price": price, "quantity": seats}],
        "default_payment_method": request.payment_method,
        "default_tax_rates": request.tax_rates or None,
        "automatic_tax": {"enabled": True} if request.automatic_tax else None,
        "metadata": {SUBSCRIPTION_KEY: subscription.id, CUSTOMER_KEY: subscription.customer},
    }


def _try_again(session: Session, name: str, request: MoveToStripe) -> None:
    connection = session.connection
    if (move := unfinished_move(connection, name)) is None:
        return
    with session.customer_lock(move.stripe_customer):
        move = unfinished_move(connection, name)
        if move and not adopt_created(session, move) and has_settled(session, move):
            card = (
                {"default_payment_method": request.payment_method} if request.payment_method else {}
            )
            with connection.transaction():
                connection.execute(
                    "UPDATE rater_moves SET state = 'ready', parameters = %s"
                    " WHERE id = %s AND state IN ('ready', 'sent')",
                    [parameters_as_json(move.parameters | card), move.id],
                )
                subject = f"subscription:{name}"
                record_activity(connection, session.engine, "move tried again", subject)
            try_to_advance(session, name)
