"""API keys, of which only a digest and the last characters are stored."""

from datetime import datetime
from typing import Literal, NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all

KeyScope = Literal["full", "usage"]


class KeyRow(NamedTuple):
    name: str
    scope: KeyScope
    digest: bytes
    ending: str
    created_at: datetime
    revoked_at: datetime | None


_KEYS = f"SELECT {', '.join(KeyRow._fields)} FROM api_keys"


def all_keys(connection: Connection) -> list[KeyRow]:
    return fetch_all(connection, KeyRow, f"{_KEYS} ORDER BY id")


def unrevoked_keys(connection: Connection) -> list[KeyRow]:
    return fetch_all(connection, KeyRow, f"{_KEYS} WHERE revoked_at IS NULL")


def add_key(
    connection: Connection, name: str, scope: KeyScope, digest: bytes, ending: str, now: datetime
) -> bool:
    """Stores the key, or returns False if a live one has its name."""
    added = connection.execute(
        "INSERT INTO api_keys (name, scope, digest, ending, created_at)"
        " VALUES (%s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
        [name, scope, digest, ending, now],
    )
    return added.rowcount > 0


def mark_revoked(connection: Connection, name: str, now: datetime) -> bool:
    """Revokes the live key of that name, or returns False if there is none."""
    query = "UPDATE api_keys SET revoked_at = %s WHERE name = %s AND revoked_at IS NULL"
    return connection.execute(query, [now, name]).rowcount > 0
