"""Recording a move and showing how it stands, in either direction."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import UUID, uuid4

from onerater.core.activity import record_change
from onerater.errors import RefusedError, UnavailableError
from onerater.findings.store.findings import clear_finding
from onerater.moves.in_stripe.advancing import advance_move
from onerater.moves.in_stripe.cancelling import end_of_stripes_billing
from onerater.moves.in_stripe.creating import MOVE_KEY
from onerater.moves.in_stripe.endings import MOVE_FAILED, SETTLING_TIME
from onerater.moves.requests import Move, MoveDifference
from onerater.rating.raters import Rater
from onerater.stripe.client.session import Session
from onerater.stripe.store.rater_moves import StoredMove, insert_move, load_move, unfinished_move
from onerater.stripe.store.stripe_subscriptions import load_link
from onerater.subscriptions.states import ENDED_IN_STRIPE
from onerater.subscriptions.views import get_subscription

_UNCONFIRMED = "Stripe has not confirmed it, and the worker will ask again."


def record_move(
    session: Session,
    planned: Move,
    stripe_customer: str,
    parameters: dict[str, Any],
    anchor: datetime | None = None,
    move_id: UUID | None = None,
) -> UUID:
    connection, name, to = session.connection, planned.subscription.id, planned.to
    move_id, now = move_id or uuid4(), session.now()
    if to == "stripe":
        parameters["metadata"][MOVE_KEY] = str(move_id)
    insert_move(connection, StoredMove(move_id, name, to, stripe_customer, parameters, now, anchor))
    clear_finding(connection, now, MOVE_FAILED, name)
    before, after = (
        {"rater": rater, "bill": bill and f"{bill.total} {bill.currency}"}
        for rater, bill in ((planned.subscription.rater, planned.before), (to, planned.after))
    )
    action = "moving to Stripe" if to == "stripe" else "moving from Stripe"
    accepted = words_of(planned.differences)
    record_change(
        connection, session.engine, action, f"subscription:{name}", before, after, **accepted
    )
    return move_id


def words_of(differences: Sequence[MoveDifference]) -> dict[str, str]:
    return {difference.name: difference.description for difference in differences}


def try_to_advance(session: Session, name: str, to: Rater, move_id: UUID) -> Move:
    """Takes a stored move as far as Stripe allows now. The worker finishes the rest."""
    unanswered = None
    try:
        advance_move(session, name)
    except UnavailableError as error:
        unanswered = f"{error} The worker will ask again."
    stored = load_move(session.connection, move_id)
    if stored.state == "abandoned":
        raise RefusedError(stored.error or f"The move of {name!r} has been called off in Stripe.")
    move = view_move(session, name, to)
    move.problem = move.problem and (unanswered or move.problem)
    return move


def has_settled(session: Session, move: StoredMove) -> bool:
    """Says whether no call of the move can still take effect unseen."""
    return move.sent_at is None or move.sent_at + SETTLING_TIME <= session.now()


def view_move(session: Session, name: str, to: Rater) -> Move:
    connection, subscription = session.connection, get_subscription(session.engine, name)
    move, is_preview = unfinished_move(connection, name), session.engine.is_preview
    takes_effect_at, problem = subscription.billed_through, None
    if link := load_link(connection, subscription.stripe_sub_id):
        takes_effect_at = (
            link.owned_from if to == "stripe" else end_of_stripes_billing(connection, link)
        )
    if move:
        is_ending = move.state == "sent" or subscription.status in ENDED_IN_STRIPE
        is_confirmed = move.destination == "onerater" and is_ending
        problem = move.error or (None if is_confirmed else _UNCONFIRMED)
    return Move(
        applied=not is_preview,
        to=to,
        state="preview" if is_preview else "pending" if move else "done",
        takes_effect_at=takes_effect_at,
        subscription=subscription,
        problem=problem,
    )


def with_plan(move: Move, planned: Move) -> Move:
    """Returns how the move now stands, with what was worked out before it began."""
    shown = ("before", "after", "differences", "credit_left_behind", "offer", "invoices")
    return move.model_copy(update={name: getattr(planned, name) for name in shown})
