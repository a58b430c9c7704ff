"""Stripe's side of a change of rater, once it is committed. Callers have the customer's lock."""

from onerater.moves.in_stripe.cancelling import advance_from_stripe
from onerater.moves.in_stripe.creating import advance_to_stripe
from onerater.stripe.client.session import Session
from onerater.stripe.findings.refresh import review
from onerater.stripe.store.rater_moves import unfinished_move


def advance_move(session: Session, subscription_id: str) -> None:
    if move := unfinished_move(session.connection, subscription_id):
        advance = advance_to_stripe if move.destination == "stripe" else advance_from_stripe
        advance(session, move)
        review(session.connection, session.now(), [subscription_id])
