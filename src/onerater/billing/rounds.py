"""The worker's round of ended subscriptions, any of which may get late usage at any time.

They only ever grow in number, so each sweep takes the next few. An explicit sweep takes them all.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from onerater.billing.store.ended_round import move_round_to, round_position
from onerater.core.db.pool import Connection
from onerater.subscriptions.store.subscriptions.due import ended_ids

ENDED_PER_TURN = 5_000


@contextmanager
def next_ended_in_turn(connection: Connection) -> Iterator[list[str]]:
    """Yields the next ids, and moves on if the block succeeds: no turn is ever missed."""
    after = round_position(connection)
    ids = ended_ids(connection, after, ENDED_PER_TURN)
    yield ids
    reached = ids[-1] if len(ids) == ENDED_PER_TURN else ""
    if reached != after:
        move_round_to(connection, reached)
