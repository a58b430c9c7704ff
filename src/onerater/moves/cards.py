"""Collecting a card through Checkout, and beginning the move once it is there."""

import logging

from onerater.core.db.failures import first_line, is_outage
from onerater.core.engine import Engine
from onerater.errors import OneraterError, UnavailableError
from onerater.moves.differences import refuse_unless_accepted
from onerater.moves.in_stripe.cards import open_checkout
from onerater.moves.in_stripe.customers import prepare_stripe_customer
from onerater.moves.in_stripe.endings import SETTLING_TIME
from onerater.moves.planning import plan_move_to_stripe
from onerater.moves.records import words_of
from onerater.moves.requests import CardCollection, Move, MoveToStripe
from onerater.moves.to_stripe import begin_move_to_stripe, bill_what_is_ours
from onerater.previews import confirming
from onerater.stripe.client.gateway import is_configured
from onerater.stripe.client.session import Session, open_session
from onerater.stripe.findings.refresh import review
from onerater.stripe.store.card_collections import (
    StoredCollection,
    close_card_collections,
    collected_and_due,
    find_collection,
    latest_collected,
    put_collection_off,
)
from onerater.subscriptions.loading import load_subscription

_log = logging.getLogger(__name__)


def start_card_collection(
    engine: Engine, subscription_id: str, request: CardCollection | None = None
) -> Move:
    """Returns a Checkout link, whose completion begins the move. Until then we go on billing.

    If the customer has given a card already, the move begins with that one.
    """
    request = request or CardCollection()
    terms = request.model_dump(exclude={"return_url"})
    with open_session(engine) as session:
        if given := latest_collected(session.connection, subscription_id):
            with_card = MoveToStripe(**terms, payment_method=given.payment_method)
            return begin_move_to_stripe(session, subscription_id, with_card)
        planned = plan_move_to_stripe(session, subscription_id, request)
        move = planned.move
        move.invoices += confirming.preview(
            session.engine, lambda engine: bill_what_is_ours(engine, subscription_id)
        ).result
        if engine.is_preview:
            return move
        refuse_unless_accepted(subscription_id, move.differences)
        subscription = load_subscription(session.connection, subscription_id)
        move.state = "awaiting_card"
        move.checkout_url, move.checkout_expires_at = open_checkout(
            session,
            subscription,
            prepare_stripe_customer(
                session, subscription.customer, is_reverse_charged=planned.is_reverse_charged
            ),
            request.model_dump(mode="json", exclude={"return_url"}),
            words_of(move.differences),
            request.return_url or engine.settings.public_url,
        )
        return move


def use_collected_cards(engine: Engine) -> None:
    """Begins the moves whose Checkout has been completed. For the worker and the webhook route."""
    if not is_configured(engine.settings):
        return
    with open_session(engine) as session:
        for card in collected_and_due(session.connection, engine.now()):
            try:
                with session.customer_lock(card.stripe_customer):
                    _use_card(session, card)
            except UnavailableError:
                continue


def _use_card(session: Session, card: StoredCollection) -> None:
    connection = session.connection
    current = find_collection(connection, card.id)
    if not current or current.state != "collected":
        return
    subscription = load_subscription(connection, card.subscription)
    if subscription.stripe_sub_id or subscription.ends_at or subscription.status == "moving":
        close_card_collections(connection, subscription.id)
    else:
        request = MoveToStripe(**card.request, payment_method=card.payment_method)
        try:
            begin_move_to_stripe(session, subscription.id, request, card.accepted)
        except Exception as error:
            if is_outage(error):
                raise
            if not isinstance(error, OneraterError):
                _log.exception("Could not move %r to Stripe", subscription.id)
            put_collection_off(
                connection, card.id, first_line(error), session.now() + SETTLING_TIME
            )
    review(connection, session.now(), [subscription.id])
