"""The stored move, which both directions share."""

from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal
from uuid import uuid4

import msgspec

from onerater.activity import record_activity
from onerater.changes.rater.requests import Move
from onerater.db.pool import Connection
from onerater.errors import UnavailableError
from onerater.stripe.links import load_link
from onerater.stripe.moves import (
    MOVE_KEY,
    advance_move,
    end_of_stripes_billing,
    unfinished_move,
)
from onerater.stripe.session import Session
from onerater.subscriptions.views import get_subscription

# An unanswered call can still take effect for a while.
SETTLING_TIME = timedelta(hours=1)


def insert_move(
    session: Session, name: str, stripe_customer: str, parameters: dict[str, Any] | None
) -> None:
    move_id, now, destination = uuid4(), session.now(), "stripe" if parameters else "onerater"
    if parameters:
        parameters["metadata"][MOVE_KEY] = str(move_id)
    session.connection.execute(
        "INSERT INTO rater_moves (id, subscription, destination, stripe_customer, parameters,"
        " state, created_at, look_at) VALUES (%s, %s, %s, %s, %s, 'ready', %s, %s)",
        [move_id, name, destination, stripe_customer, parameters_as_json(parameters), now, now],
    )
    action = "moving to Stripe" if parameters else "moving from Stripe"
    record_activity(session.connection, session.engine, action, f"subscription:{name}")


def try_to_advance(session: Session, name: str) -> None:
    """The move is durable by now; what Stripe does not take today, the worker finishes."""
    with suppress(UnavailableError):
        advance_move(session, name)


def has_settled(session: Session, move: Any) -> bool:
    return bool(move.state == "ready" or move.sent_at + SETTLING_TIME <= session.now())


def close_card_collections(connection: Connection, name: str) -> int:
    return connection.execute(
        "UPDATE card_collections SET state = 'closed'"
        " WHERE subscription = %s AND state <> 'closed'",
        [name],
    ).rowcount


def view_move(
    session: Session, name: str, to: Literal["stripe", "onerater"], *, preview: bool
) -> Move:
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


def parameters_as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
