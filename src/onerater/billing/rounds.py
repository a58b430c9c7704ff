"""The worker's round of ended subscriptions, any of which may get late usage at any time.

They only ever grow in number, so each sweep takes the next few. An explicit sweep takes them all.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from onerater.core.db.pool import Connection

ENDED_PER_TURN = 5_000


@contextmanager
def next_ended_in_turn(connection: Connection) -> Iterator[list[str]]:
    """The round moves on only if the block succeeds, so a turn may be repeated but never missed."""
    [(after,)] = connection.execute("SELECT after FROM ended_round")
    rows = connection.execute(
        "SELECT id FROM subscriptions WHERE status = 'canceled' AND id > %s ORDER BY id LIMIT %s",
        [after, ENDED_PER_TURN],
        prepare=False,
    )
    ids = [row.id for row in rows]
    yield ids
    reached = ids[-1] if len(ids) == ENDED_PER_TURN else ""
    if reached != after:
        connection.execute("UPDATE ended_round SET after = %s", [reached])
