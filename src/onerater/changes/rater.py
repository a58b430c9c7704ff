"""Changing who prices a subscription's seats, always at the date that is billed through."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal
from uuid import uuid4

import msgspec
from pydantic import BaseModel, Field

from onerater.activity import record_activity
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.changes.applying import apply_change
from onerater.changes.terms import invoice_at_once
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.errors import NotFoundError, RefusedError, UnavailableError
from onerater.inputs import Id, Input
from onerater.invoicing.preview import InvoicePreview
from onerater.stripe.cards import open_checkout
from onerater.stripe.findings import review
from onerater.stripe.gateway import is_configured
from onerater.stripe.links import load_link
from onerater.stripe.moves import (
    MOVE_KEY,
    adopt_created,
    advance_move,
    end_of_stripes_billing,
    resume_sweeping,
    unfinished_move,
)
from onerater.stripe.offers import Offer, card_on_file, read_offer
from onerater.stripe.session import Session, open_session
from onerater.stripe.subscription_payloads import CUSTOMER_KEY, SUBSCRIPTION_KEY
from onerater.stripe.taking_on import end_ownership
from onerater.subscriptions.creation import plan_we_can_hold
from onerater.subscriptions.customers import load_customer
from onerater.subscriptions.model import Subscription, load_subscription, lock_subscription
from onerater.subscriptions.views import SubscriptionView, get_subscription

# An unanswered call can still take effect for a while.
_AFTER_THE_SWEEP = "Try again once what is due has been invoiced, usually within a minute."
_SETTLING_TIME = timedelta(hours=1)


class StripeTerms(Input):
    price: Id | None = Field(default=None, description="The first of the plan's stripe_prices.")
    tax_rates: Annotated[list[Id], Field(max_length=10)] = Field(
        default=[], description="Stripe's tax rates. Stripe alone taxes its invoices."
    )
    automatic_tax: bool = False


class CardCollection(StripeTerms):
    return_url: Annotated[str, Field(pattern=r"^https?://\S+$", max_length=2000)] | None = Field(
        default=None, description="Where Checkout sends the customer afterwards."
    )


class MoveToStripe(StripeTerms):
    payment_method: Id | None = Field(default=None, description="The Stripe customer's default.")


class Move(BaseModel):
    applied: bool
    to: Literal["stripe", "onerater"]
    state: Literal["preview", "awaiting_card", "pending", "done"]
    takes_effect_at: datetime = Field(description="The new rater first charges for seats then.")
    subscription: SubscriptionView
    offer: Offer | None = None
    invoices: list[InvoicePreview] = Field(
        default=[], description="What is still ours to bill, and is billed as the move begins."
    )
    checkout_url: str | None = None
    checkout_expires_at: datetime | None = None
    problem: str | None = None


def start_card_collection(
    engine: Engine,
    subscription_id: str,
    request: CardCollection | None = None,
    *,
    preview: bool = False,
) -> Move:
    """Completing the link begins the move. Until then, and if never, we go on billing."""
    request = request or CardCollection()
    with open_session(engine) as session:
        move = _preview_move_to_stripe(session, subscription_id, request)
        if preview:
            return move
        terms = request.model_dump_json(exclude={"return_url"})
        subscription = load_subscription(session.connection, subscription_id)
        return_url = request.return_url or engine.settings.public_url
        url, expires_at = open_checkout(session, subscription, terms, return_url)
        move.applied, move.state = True, "awaiting_card"
        move.checkout_url, move.checkout_expires_at = url, expires_at
        return move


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
            return _view(session, subscription_id, "stripe", preview=preview)
        return _move_to_stripe(session, subscription_id, request, preview=preview)


def move_from_stripe(engine: Engine, subscription_id: str, *, preview: bool = False) -> Move:
    """Cancels in Stripe at the period's end. It also takes back an unfinished move to Stripe."""
    with open_session(engine) as session:
        connection = session.connection
        subscription = load_subscription(connection, subscription_id)
        link = load_link(connection, subscription.stripe_sub_id)
        if link is None:
            _take_back(session, subscription, preview=preview)
            return _view(session, subscription_id, "onerater", preview=preview)
        if (plan := subscription.terms[-1].plan) is None:
            raise RefusedError(f"No plan names the Stripe price of {subscription_id!r}; add it.")
        if plan_we_can_hold(load_price_book(connection), plan).currency != subscription.currency:
            raise RefusedError(f"Plan {plan!r} is not in {subscription.currency}.")
        if not preview:
            with session.customer_lock(link.remote.customer):
                with connection.transaction():
                    is_stripes = lock_subscription(connection, subscription_id).stripe_sub_id
                    if is_stripes and not unfinished_move(connection, subscription_id):
                        _insert_move(session, subscription_id, link.remote.customer, None)
                _advance(session, subscription_id)
        return _view(session, subscription_id, "onerater", preview=preview)


def use_collected_cards(engine: Engine) -> None:
    """Begins the moves whose Checkout has been completed. For the worker and the webhook route."""
    if not is_configured(engine.settings):
        return
    with open_session(engine) as session:
        for card in session.connection.execute(
            "SELECT * FROM card_collections WHERE state = 'collected' AND look_at <= %s"
            " ORDER BY look_at, id",
            [engine.now()],
        ).fetchall():
            try:
                with session.customer_lock(card.stripe_customer):
                    _use_card(session, card)
            except UnavailableError:
                continue


def _use_card(session: Session, card: Any) -> None:
    connection = session.connection
    still_wanted = "SELECT 1 FROM card_collections WHERE id = %s AND state = 'collected'"
    if not connection.execute(still_wanted, [card.id]).fetchone():
        return
    subscription = load_subscription(connection, card.subscription)
    if subscription.stripe_sub_id or subscription.status in ("moving", "canceled"):
        _close_card_collections(connection, subscription.id)
    else:
        request = MoveToStripe(**card.request, payment_method=card.payment_method)
        try:
            _move_to_stripe(session, subscription.id, request, preview=False)
        except (RefusedError, NotFoundError) as refusal:
            connection.execute(
                "UPDATE card_collections SET error = %s, look_at = %s WHERE id = %s",
                [str(refusal), session.now() + _SETTLING_TIME, card.id],
            )
    review(connection, session.now(), [subscription.id])


def _move_to_stripe(session: Session, name: str, request: MoveToStripe, *, preview: bool) -> Move:
    connection = session.connection
    planned = _preview_move_to_stripe(session, name, request)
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
            _insert_move(session, name, stripe_customer, parameters)
        _advance(session, name)
    move = _view(session, name, "stripe", preview=False)
    move.offer, move.invoices = planned.offer, planned.invoices
    return move


def _preview_move_to_stripe(session: Session, name: str, request: StripeTerms) -> Move:
    connection = session.connection
    subscription, book = load_subscription(connection, name), load_price_book(connection)
    price = _price_for(subscription, book, request)
    term = subscription.term_at(subscription.billed_through)
    move = _view(session, name, "stripe", preview=True)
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
    _close_card_collections(connection, subscription.id)


def _close_card_collections(connection: Connection, name: str) -> int:
    return connection.execute(
        "UPDATE card_collections SET state = 'closed'"
        " WHERE subscription = %s AND state <> 'closed'",
        [name],
    ).rowcount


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


def _insert_move(
    session: Session, name: str, stripe_customer: str, parameters: dict[str, Any] | None
) -> None:
    move_id, now, destination = uuid4(), session.now(), "stripe" if parameters else "onerater"
    if parameters:
        parameters["metadata"][MOVE_KEY] = str(move_id)
    session.connection.execute(
        "INSERT INTO rater_moves (id, subscription, destination, stripe_customer, parameters,"
        " state, created_at, look_at) VALUES (%s, %s, %s, %s, %s, 'ready', %s, %s)",
        [move_id, name, destination, stripe_customer, _as_json(parameters), now, now],
    )
    action = "moving to Stripe" if parameters else "moving from Stripe"
    record_activity(session.connection, session.engine, action, f"subscription:{name}")


def _advance(session: Session, name: str) -> None:
    """The move is durable by now; what Stripe does not take today, the worker finishes."""
    with suppress(UnavailableError):
        advance_move(session, name)


def _try_again(session: Session, name: str, request: MoveToStripe) -> None:
    connection = session.connection
    if (move := unfinished_move(connection, name)) is None:
        return
    with session.customer_lock(move.stripe_customer):
        move = unfinished_move(connection, name)
        if move and not adopt_created(session, move) and _has_settled(session, move):
            card = (
                {"default_payment_method": request.payment_method} if request.payment_method else {}
            )
            with connection.transaction():
                connection.execute(
                    "UPDATE rater_moves SET state = 'ready', parameters = %s"
                    " WHERE id = %s AND state IN ('ready', 'sent')",
                    [_as_json(move.parameters | card), move.id],
                )
                subject = f"subscription:{name}"
                record_activity(connection, session.engine, "move tried again", subject)
            _advance(session, name)


def _take_back(session: Session, subscription: Subscription, *, preview: bool) -> None:
    connection, name = session.connection, subscription.id
    if (move := unfinished_move(connection, name)) is None:
        with connection.transaction(force_rollback=preview):
            if not _close_card_collections(connection, name):
                raise RefusedError(f"We hold {name!r} already.")
            record_activity(connection, session.engine, "move called off", f"subscription:{name}")
            review(connection, session.now(), [name])
        return
    if preview:
        return
    with session.customer_lock(move.stripe_customer):
        move = unfinished_move(connection, name)
        if move and not adopt_created(session, move) and not _has_settled(session, move):
            raise RefusedError(f"Stripe may yet create {name!r}; ask again in an hour.")
        with connection.transaction():
            if lock_subscription(connection, name).status != "moving":
                raise RefusedError(f"Stripe has just taken {name!r}; ask again to move it back.")
            connection.execute(
                "UPDATE ownerships SET ends_at = NULL WHERE id = (SELECT id FROM ownerships"
                " WHERE subscription = %s ORDER BY starts_at DESC, id DESC LIMIT 1)",
                [name],
            )
            resume_sweeping(connection, session.engine, move, "abandoned")


def _has_settled(session: Session, move: Any) -> bool:
    return bool(move.state == "ready" or move.sent_at + _SETTLING_TIME <= session.now())


def _view(session: Session, name: str, to: Literal["stripe", "onerater"], *, preview: bool) -> Move:
    connection, subscription = session.connection, get_subscription(session.engine, name)
    move, link = (
        unfinished_move(connection, name),
        load_link(connection, subscription.stripe_sub_id),
    )
    takes_effect_at = subscription.billed_through
    if link:
        takes_effect_at = (
            link.owned_from if to == "stripe" else end_of_stripes_billing(connection, link)
        )
    return Move(
        applied=not preview,
        to=to,
        state="preview" if preview else "pending" if move else "done",
        takes_effect_at=takes_effect_at,
        subscription=subscription,
        problem=move and move.error,
    )


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
