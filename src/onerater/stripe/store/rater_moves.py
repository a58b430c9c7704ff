"""Moves of a subscription from one rater to the other.

ready -> sent       the call to Stripe is about to go (to Stripe), or has been answered (from)
sent -> ready       Stripe certainly did nothing, or a person tries again
either -> done      the other rater has it
either -> abandoned it was called off, or failed
"""

from datetime import datetime
from typing import Any, Literal, NamedTuple
from uuid import UUID

import msgspec

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_one, fetch_value, find_one

MoveState = Literal["ready", "sent", "done", "abandoned"]

UNFINISHED = "state IN ('ready', 'sent')"


class StoredMove(NamedTuple):
    id: UUID
    subscription: str
    destination: Literal["stripe", "onerater"]
    stripe_customer: str
    # To Stripe: of the subscription to create. From Stripe: what its preview saw.
    parameters: dict[str, Any] | None
    created_at: datetime
    anchor: datetime | None = None
    state: MoveState = "ready"
    error: str | None = None
    # The time of the last call that may have taken effect.
    sent_at: datetime | None = None
    canceled_at: datetime | None = None


_SELECT = f"SELECT {', '.join(StoredMove._fields)} FROM rater_moves"


def load_move(connection: Connection, move: UUID) -> StoredMove:
    return fetch_one(connection, StoredMove, f"{_SELECT} WHERE id = %s", [move])


def is_known_move(connection: Connection, move: UUID) -> bool:
    query = "SELECT EXISTS (SELECT FROM rater_moves WHERE id = %s)"
    return fetch_value(connection, bool, query, [move])


def unfinished_move(connection: Connection, subscription: str) -> StoredMove | None:
    query = f"{_SELECT} WHERE subscription = %s AND {UNFINISHED}"
    return find_one(connection, StoredMove, query, [subscription])


def insert_move(connection: Connection, move: StoredMove) -> None:
    connection.execute(
        "INSERT INTO rater_moves (id, subscription, destination, stripe_customer, parameters,"
        " anchor, state, created_at, look_at) VALUES (%(id)s, %(subscription)s, %(destination)s,"
        " %(stripe_customer)s, %(parameters)s, %(anchor)s, %(state)s, %(created_at)s,"
        " %(created_at)s)",
        move._asdict() | {"parameters": msgspec.json.encode(move.parameters).decode()},
    )


def change_state(
    connection: Connection,
    move: UUID,
    before: MoveState,
    after: MoveState,
    sent_at: datetime | None,
) -> bool:
    """Changes the state if it is still `before`, and returns whether it was."""
    cursor = connection.execute(
        "UPDATE rater_moves SET state = %s, sent_at = %s WHERE id = %s AND state = %s",
        [after, sent_at, move, before],
    )
    return cursor.rowcount == 1


def make_ready_again(connection: Connection, move: UUID, parameters: dict[str, Any]) -> None:
    connection.execute(
        f"UPDATE rater_moves SET state = 'ready', parameters = %s WHERE id = %s AND {UNFINISHED}",
        [msgspec.json.encode(parameters).decode(), move],
    )


def note_cancellation(
    connection: Connection, move: UUID, canceled_at: datetime | None, look_at: datetime
) -> None:
    """Records that Stripe has accepted the cancellation of a move from it."""
    connection.execute(
        "UPDATE rater_moves SET state = 'sent', error = NULL, canceled_at = %s, look_at = %s"
        f" WHERE id = %s AND {UNFINISHED}",
        [canceled_at, look_at, move],
    )


def note_progress(connection: Connection, move: UUID, error: str | None, look_at: datetime) -> None:
    connection.execute(
        "UPDATE rater_moves SET error = %s, look_at = %s WHERE id = %s", [error, look_at, move]
    )


def note_failure(connection: Connection, move: UUID, error: str) -> None:
    connection.execute("UPDATE rater_moves SET error = %s WHERE id = %s", [error, move])


def finish_move(connection: Connection, move: UUID, outcome: Literal["done", "abandoned"]) -> None:
    query = "UPDATE rater_moves SET state = %s, error = NULL WHERE id = %s"
    connection.execute(query, [outcome, move])


def finish_moves_as_stripe_takes_over(connection: Connection, subscription: str) -> None:
    """Completes its move to Stripe, or abandons its move from Stripe."""
    connection.execute(
        "UPDATE rater_moves"
        " SET state = CASE destination WHEN 'stripe' THEN 'done' ELSE 'abandoned' END"
        f" WHERE subscription = %s AND {UNFINISHED}",
        [subscription],
    )


def make_move_due(connection: Connection, subscription: str, now: datetime) -> None:
    connection.execute(
        "UPDATE rater_moves SET look_at = least(look_at, %s)"
        f" WHERE subscription = %s AND {UNFINISHED}",
        [now, subscription],
    )


def make_failed_moves_due(connection: Connection, now: datetime) -> None:
    query = f"UPDATE rater_moves SET look_at = %s WHERE {UNFINISHED} AND error IS NOT NULL"
    connection.execute(query, [now])
