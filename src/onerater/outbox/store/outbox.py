"""Reading and pruning the outbox. The schema's triggers write it."""

from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from onerater.core.db.locks import Lock, lock_until_commit
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all


class OutboxRow(NamedTuple):
    id: UUID
    position: int
    recorded_at: datetime
    type: str
    subject: str
    ids: dict[str, object]


def give_positions(connection: Connection, count_max: int) -> None:
    """Puts committed messages that have no position behind all those that have one.

    Transactions that do this take turns, so no position becomes visible before a lower one.
    """
    lock_until_commit(connection, Lock.OUTBOX_POSITIONS)
    connection.execute(
        """
        WITH next AS MATERIALIZED (
            SELECT seq, nextval('outbox_positions') AS position FROM (
                SELECT seq FROM outbox WHERE position IS NULL ORDER BY position, seq LIMIT %s) new)
        UPDATE outbox o SET position = next.position FROM next
        WHERE o.seq = next.seq AND o.seq = ANY(ARRAY(SELECT seq FROM next))
        """,
        [count_max],
    )


def rows_after(connection: Connection, position: int, limit: int) -> list[OutboxRow]:
    query = """
        SELECT id, position, recorded_at, type, subject, ids FROM outbox
        WHERE position > %s ORDER BY position LIMIT %s
    """
    return fetch_all(connection, OutboxRow, query, [position, limit])


def delete_older_than(connection: Connection, age: timedelta) -> None:
    # Or it could deadlock with `give_positions`, which takes the same rows in another order.
    lock_until_commit(connection, Lock.OUTBOX_POSITIONS)
    connection.execute("DELETE FROM outbox WHERE recorded_at < now() - %s", [age])
