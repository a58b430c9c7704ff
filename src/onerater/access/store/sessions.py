"""Who is signed in to the console. Only a digest of each cookie is stored."""

from datetime import datetime
from typing import NamedTuple

from onerater.access.store.users import Role
from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_one


class Session(NamedTuple):
    id: int
    name: str
    role: Role
    csrf: str
    notice: str | None


def live_session(connection: Connection, digest: bytes, now: datetime) -> Session | None:
    return find_one(
        connection,
        Session,
        "SELECT s.id, u.name, u.role, s.csrf, s.notice"
        " FROM sessions s JOIN users u ON u.name = s.user_name"
        " WHERE s.digest = %s AND s.expires_at > %s AND u.disabled_at IS NULL",
        [digest, now],
    )


def add_session(
    connection: Connection, digest: bytes, name: str, csrf: str, expires_at: datetime
) -> None:
    connection.execute(
        "INSERT INTO sessions (digest, user_name, csrf, expires_at) VALUES (%s, %s, %s, %s)",
        [digest, name, csrf, expires_at],
    )


def save_notice(connection: Connection, session_id: int, notice: str | None) -> None:
    connection.execute("UPDATE sessions SET notice = %s WHERE id = %s", [notice, session_id])


def end_session(connection: Connection, session_id: int) -> None:
    connection.execute("DELETE FROM sessions WHERE id = %s", [session_id])


def end_sessions_of(connection: Connection, name: str) -> None:
    connection.execute("DELETE FROM sessions WHERE user_name = %s", [name])


def delete_expired_sessions(connection: Connection, now: datetime) -> None:
    connection.execute("DELETE FROM sessions WHERE expires_at <= %s", [now])
