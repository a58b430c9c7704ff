"""The keys that have been used, each with its reply."""

from datetime import datetime
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_one, find_value
from onerater.core.engine import RequestKey


class Reply(NamedTuple):
    """What an interface answered, in its own format. The status is HTTP's."""

    status: int
    media_type: str | None
    body: bytes
    is_replay: bool = False


class UsedKey(NamedTuple):
    fingerprint: bytes
    may_run_again: bool
    # Null while an operation that commits by itself is running, and if it was cut short.
    status: int | None
    media_type: str | None
    body: bytes | None


def find_key(connection: Connection, key: RequestKey) -> UsedKey | None:
    query = """
        SELECT fingerprint, may_run_again, status, media_type, body FROM idempotency_keys
        WHERE (scope, key) = (%s, %s)
    """
    return find_one(connection, UsedKey, query, key)


def claim_key(
    connection: Connection,
    key: RequestKey,
    fingerprint: bytes,
    now: datetime,
    *,
    may_run_again: bool,
) -> None:
    """Stores a key without a reply, unless an earlier attempt has."""
    connection.execute(
        "INSERT INTO idempotency_keys (scope, key, fingerprint, created_at, may_run_again)"
        " VALUES (%s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
        [*key, fingerprint, now, may_run_again],
    )


def answer_claim(connection: Connection, key: RequestKey, reply: Reply) -> None:
    connection.execute(
        "UPDATE idempotency_keys SET status = %s, media_type = %s, body = %s"
        " WHERE (scope, key) = (%s, %s) AND status IS NULL",
        [reply.status, reply.media_type, reply.body, *key],
    )


def add_answered_key(
    connection: Connection, key: RequestKey, fingerprint: bytes, now: datetime, reply: Reply
) -> None:
    """Stores a key with its reply. A key that is there already fails the whole transaction."""
    connection.execute(
        "INSERT INTO idempotency_keys (scope, key, fingerprint, created_at, status, media_type,"
        " body) VALUES (%s, %s, %s, %s, %s, %s, %s)",
        [*key, fingerprint, now, reply.status, reply.media_type, reply.body],
    )


def note_queued_mail(connection: Connection, key: RequestKey, mail_id: int) -> None:
    query = "UPDATE idempotency_keys SET mail = %s WHERE (scope, key) = (%s, %s)"
    connection.execute(query, [mail_id, *key])


def find_queued_mail(connection: Connection, key: RequestKey) -> int | None:
    query = "SELECT mail FROM idempotency_keys WHERE (scope, key) = (%s, %s)"
    return find_value(connection, int, query, key)


def delete_keys_before(connection: Connection, time: datetime) -> None:
    connection.execute("DELETE FROM idempotency_keys WHERE created_at < %s", [time])
