"""Collecting a card through Checkout, and beginning the move once it is there."""

from typing import Any

from onerater.changes.rater.records import SETTLING_TIME, close_card_collections
from onerater.changes.rater.requests import CardCollection, Move, MoveToStripe
from onerater.changes.rater.to_stripe import begin_move_to_stripe, preview_move_to_stripe
from onerater.engine import Engine
from onerater.errors import NotFoundError, RefusedError, UnavailableError
from onerater.stripe.cards import open_checkout
from onerater.stripe.findings import review
from onerater.stripe.gateway import is_configured
from onerater.stripe.session import Session, open_session
from onerater.subscriptions.model import load_subscription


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
        move = preview_move_to_stripe(session, subscription_id, request)
        if preview:
            return move
        terms = request.model_dump_json(exclude={"return_url"})
        subscription = load_subscription(session.connection, subscription_id)
        return_url = request.return_url or engine.settings.public_url
        url, expires_at = open_checkout(session, subscription, terms, return_url)
        move.applied, move.state = True, "awaiting_card"
        move.checkout_url, move.checkout_expires_at = url, expires_at
        return move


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
        close_card_collections(connection, subscription.id)
    else:
        request = MoveToStripe(**card.request, payment_method=card.payment_method)
        try:
            begin_move_to_stripe(session, subscription.id, request, preview=False)
        except (RefusedError, NotFoundError) as refusal:
            connection.execute(
                "UPDATE card_collections SET error = %s, look_at = %s WHERE id = %s",
                [str(refusal), session.now() + SETTLING_TIME, card.id],
            )
    review(connection, session.now(), [subscription.id])
