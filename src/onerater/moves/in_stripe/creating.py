"""Creating the Stripe subscription of a move, or else billing it ourselves again."""

from datetime import timedelta
from uuid import uuid4

from onerater.catalog.pricebook import load_price_book
from onerater.findings.wording import command
from onerater.moves.in_stripe.billing_days import Cycle, first_charge
from onerater.moves.in_stripe.endings import LIST_INTERVAL, report_failure, resume_sweeping
from onerater.stripe.client.gateway import NotExecutedError, StripeRefusedError, UnknownOutcomeError
from onerater.stripe.client.session import BusyError, Session
from onerater.stripe.findings.refresh import review
from onerater.stripe.payloads.subscriptions import read_metadata, read_subscription
from onerater.stripe.store.rater_moves import (
    StoredMove,
    change_state,
    note_progress,
    unfinished_move,
)
from onerater.stripe.subscriptions.clocks import time_on
from onerater.stripe.subscriptions.following import apply_subscription, refresh_subscription
from onerater.subscriptions.loading import load_subscription, lock_subscription
from onerater.subscriptions.store.ownerships import reopen_ownership
from onerater.subscriptions.store.subscriptions.status import call_off_move_to_stripe

MOVE_KEY = "onerater_move"

_UNANSWERED = "the call that creates it was not answered."
# How long nobody may bill time that is due.
_WAIT_MAX = timedelta(days=1)
# A first charge that fails must leave no subscription behind, and the customer is not there.
PAID_OR_NOTHING = {"payment_behavior": "error_if_incomplete", "off_session": True}


def advance_to_stripe(session: Session, move: StoredMove) -> None:
    connection, now = session.connection, session.now()
    billed_through = load_subscription(connection, move.subscription).billed_through
    is_overdue = now >= max(billed_through, move.sent_at or move.created_at) + _WAIT_MAX
    try:
        if adopt_created(session, move):
            return
        if move.state == "ready":
            _create_subscription(session, move)
        elif is_overdue:
            _give_up(session, move, _UNANSWERED)
    except NotExecutedError as error:
        if is_overdue and move.sent_at is None:
            _give_up(session, move, str(error))
            return
        if is_overdue:
            # Stripe may have it, and cannot be asked.
            note_progress(connection, move.id, str(error), now)
            review(connection, now, [move.subscription])
        raise


def adopt_created(session: Session, move: StoredMove) -> bool:
    """Looks for the subscription that an earlier call may have created."""
    if move.sent_at is None:
        return False
    for payload in session.each("/v1/subscriptions", customer=move.stripe_customer, status="all"):
        is_of_this_move = read_metadata(payload, MOVE_KEY) == str(move.id)
        if is_of_this_move and refresh_subscription(session, payload["id"]):
            return True
    if move.state == "sent":
        note_progress(session.connection, move.id, _UNANSWERED, session.now() + LIST_INTERVAL)
    return False


def take_back(session: Session, move: StoredMove) -> bool:
    """Gives it back to the sweep, unless Stripe has just taken it. Needs a transaction."""
    connection = session.connection
    subscription = lock_subscription(connection, move.subscription)
    if subscription.status != "moving":
        return False
    reopen_ownership(connection, subscription.id)
    call_off_move_to_stripe(connection, subscription)
    resume_sweeping(connection, session.engine, move, "abandoned")
    return True


def _create_subscription(session: Session, move: StoredMove) -> None:
    connection, as_of = session.connection, session.now()
    subscription = load_subscription(connection, move.subscription)
    start = subscription.billed_through
    months = load_price_book(connection).plan(str(subscription.term_at(start).plan)).months
    parameters = dict(move.parameters or {})
    stripes_time = time_on(session, parameters.pop("test_clock", None))
    timing = first_charge(Cycle(move.anchor or start, months), start, stripes_time)
    if timing is None:
        _give_up(session, move, "it could no longer have kept its billing day.")
        return
    parameters |= timing | PAID_OR_NOTHING
    parameters["idempotency_key"] = f"onerater-move-{uuid4()}"
    is_sent = False

    def commit_sent() -> None:
        nonlocal is_sent
        is_sent = change_state(connection, move.id, "ready", "sent", session.now())
        if not is_sent:
            raise BusyError(f"Another process is moving {move.subscription}.")

    try:
        reply = session.request("post", "/v1/subscriptions", "", parameters, commit_sent)
    except NotExecutedError:
        if is_sent:
            change_state(connection, move.id, "sent", "ready", move.sent_at)
        raise
    except StripeRefusedError as refusal:
        _give_up(session, move, str(refusal))
    except UnknownOutcomeError:
        adopt_created(session, unfinished_move(connection, move.subscription) or move)
    else:
        apply_subscription(session, read_subscription(reply), as_of)
        session.changes += 1


def _give_up(session: Session, move: StoredMove, why: str) -> None:
    name = move.subscription
    with session.connection.transaction():
        if take_back(session, move):
            cause = f"{name} did not move to Stripe, so we go on billing it: {why}"
            remedy = f"Dismiss this, or try again: {command('subscriptions move-to-stripe', name)}"
            report_failure(session, move, cause, remedy)
