"""Calling off a move in either direction, so that whoever billed it goes on."""

from onerater.core.activity import record_activity
from onerater.core.engine import Engine
from onerater.errors import RefusedError
from onerater.moves.in_stripe.cancelling import is_cancelled_by, read_afresh, take_cancellation_back
from onerater.moves.in_stripe.creating import adopt_created, take_back
from onerater.moves.in_stripe.endings import abandon
from onerater.moves.records import has_settled, view_move
from onerater.moves.requests import Move
from onerater.rating.raters import Rater
from onerater.stripe.client.session import Session, open_session
from onerater.stripe.findings.refresh import review
from onerater.stripe.store.card_collections import close_card_collections
from onerater.stripe.store.rater_moves import StoredMove, unfinished_move
from onerater.subscriptions.loading import load_subscription


def call_off_move(engine: Engine, subscription_id: str) -> Move:
    with open_session(engine) as session:
        staying_with: Rater = "onerater"
        if load_subscription(session.connection, subscription_id).stripe_sub_id:
            staying_with = "stripe"
            _call_off_move_from_stripe(session, subscription_id)
        else:
            call_off_move_to_stripe(session, subscription_id)
        move = view_move(session, subscription_id, staying_with)
    move.state = "preview" if engine.is_preview else "called_off"
    move.takes_effect_at = move.subscription.billed_through
    return move


def call_off_move_to_stripe(session: Session, name: str) -> None:
    connection = session.connection
    if (move := unfinished_move(connection, name)) is None:
        with connection.transaction():
            if not close_card_collections(connection, name):
                raise RefusedError(f"We bill {name!r} already, and it is not moving.")
            record_activity(connection, session.engine, "move called off", f"subscription:{name}")
            review(connection, session.now(), [name])
        return
    with session.customer_lock(move.stripe_customer):
        if (move := unfinished_move(connection, name)) and not adopt_created(session, move):
            _refuse_unless_settled(session, move, "create")
        with connection.transaction():
            if not (move and take_back(session, move)):
                raise RefusedError(f"The move of {name!r} has just finished; look at it again.")


def _call_off_move_from_stripe(session: Session, name: str) -> None:
    connection = session.connection
    if move := unfinished_move(connection, name):
        with session.customer_lock(move.stripe_customer):
            if move := unfinished_move(connection, name):
                _leave_with_stripe(session, move)
                return
    raise RefusedError(f"{name!r} is with Stripe, and is not moving. Move it from Stripe instead.")


def _leave_with_stripe(session: Session, move: StoredMove) -> None:
    link, payload = read_afresh(session, move.subscription)
    is_ours = is_cancelled_by(session, move, payload)
    if is_ours and link.remote.ended_at:
        raise RefusedError(
            f"Stripe has ended {move.subscription!r} for its move. Once we bill it, cancel it or "
            "move it back."
        )
    if is_ours and not session.engine.is_preview:
        take_cancellation_back(session, link)
    elif not is_ours and move.state == "ready":
        _refuse_unless_settled(session, move, "cancel")
    with session.connection.transaction():
        abandon(session, move, "move called off")


def _refuse_unless_settled(session: Session, move: StoredMove, verb: str) -> None:
    if not has_settled(session, move):
        raise RefusedError(f"Stripe may yet {verb} {move.subscription!r}; ask again in an hour.")
