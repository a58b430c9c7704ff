"""The `event_inbox` table, into which the client writes inside the application's transaction."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_one, find_value
from onerater.usage.views import RejectedEvent

# Several times the longest valid event, with every character escaped.
EVENT_BYTES_MAX = 100_000
_BATCH_BYTES_MAX = 10_000_000

_NEXT_BATCH = f"""
    SELECT id, CASE WHEN bytes <= {EVENT_BYTES_MAX} THEN event::text END AS event FROM (
        SELECT *, sum(least(bytes, {EVENT_BYTES_MAX})) OVER (ORDER BY id) AS bytes_so_far FROM (
            SELECT id, event, octet_length(event::text) AS bytes FROM event_inbox
            WHERE rejection IS NULL AND id <= %s
            ORDER BY id LIMIT {{size}} FOR UPDATE SKIP LOCKED) locked) counted
    WHERE bytes_so_far <= {_BATCH_BYTES_MAX} ORDER BY id
"""

_REJECTED = "id, event::text, rejection AS reason"


class Waiting(NamedTuple):
    id: int
    # JSON, or None if it is too long to read.
    event: str | None


class Rejections(NamedTuple):
    events: int
    example: str | None


def last_waiting(connection: Connection) -> int | None:
    return find_value(connection, int, "SELECT max(id) FROM event_inbox WHERE rejection IS NULL")


def lock_next_batch(connection: Connection, last: int, size: int) -> list[Waiting]:
    """Locks and returns the oldest waiting rows up to the id `last` that nobody else has locked."""
    return fetch_all(connection, Waiting, _NEXT_BATCH.format(size=size), [last])


def delete_taken_in(connection: Connection, ids: list[int]) -> None:
    """Deletes those of the rows that were not rejected."""
    connection.execute("DELETE FROM event_inbox WHERE id = ANY(%s) AND rejection IS NULL", [ids])


def reject(connection: Connection, reasons: Mapping[int, str]) -> None:
    connection.execute(
        """
        UPDATE event_inbox i SET rejection = r.reason
        FROM json_to_recordset(%s) AS r (id bigint, reason text) WHERE i.id = r.id
        """,
        [as_json({"id": id, "reason": reason} for id, reason in reasons.items())],
    )


def rejected_page(connection: Connection, after: int, limit: int) -> list[RejectedEvent]:
    query = (
        f"SELECT {_REJECTED} FROM event_inbox"
        " WHERE rejection IS NOT NULL AND id > %s ORDER BY id LIMIT %s"
    )
    return fetch_all(connection, RejectedEvent, query, [after, limit])


def count_rejected(connection: Connection) -> Rejections:
    query = (
        "SELECT count(*) AS events, min(rejection) AS example FROM event_inbox"
        " WHERE rejection IS NOT NULL"
    )
    return fetch_one(connection, Rejections, query)


def delete_rejected(connection: Connection, ids: Sequence[int] | None) -> list[RejectedEvent]:
    """Deletes and returns these rejected rows, or all of them for None."""
    return fetch_all(
        connection,
        RejectedEvent,
        "DELETE FROM event_inbox WHERE rejection IS NOT NULL"
        " AND (%(ids)s::numeric[] IS NULL OR id = ANY(%(ids)s::numeric[]))"
        f" RETURNING {_REJECTED}",
        {"ids": None if ids is None else list(ids)},
    )
