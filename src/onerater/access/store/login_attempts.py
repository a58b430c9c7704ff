"""Recent attempts to sign in, by a digest of the name: people type passwords into that field."""

from datetime import datetime

from onerater.core.db.pool import Connection
from onerater.core.db.rows import (
    fetch_column,
)


def attempt_times(connection: Connection, name_digest: bytes) -> list[datetime]:
    query = "SELECT at FROM login_attempts WHERE name_digest = %s"
    return fetch_column(connection, datetime, query, [name_digest])


def add_attempt(connection: Connection, name_digest: bytes, now: datetime) -> None:
    connection.execute("INSERT INTO login_attempts VALUES (%s, %s)", [name_digest, now])


def forget_attempts(connection: Connection, name_digest: bytes) -> None:
    connection.execute("DELETE FROM login_attempts WHERE name_digest = %s", [name_digest])


def forget_attempts_until(connection: Connection, until: datetime) -> None:
    connection.execute("DELETE FROM login_attempts WHERE at <= %s", [until])
