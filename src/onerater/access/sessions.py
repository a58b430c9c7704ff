"""Signing in and out. Attempts are counted in the database, so every server shares the limit."""

import math
import secrets
from datetime import timedelta
from typing import NamedTuple

from psycopg.rows import class_row

from onerater.access.users import Role, digest, forget_attempts, hash_password, is_password
from onerater.core.engine import Engine
from onerater.core.transactions import require_own_commits
from onerater.errors import RefusedError
from onerater.findings.wording import counted

ATTEMPTS_MAX = 5
ATTEMPTS_WINDOW = timedelta(minutes=15)
SESSION_LIFETIME = timedelta(hours=12)

_WRONG = "That name and password do not match an active user."


class LockedOutError(RefusedError):
    """Too many wrong passwords were tried for one name."""


class Session(NamedTuple):
    id: int
    name: str
    role: Role
    csrf: str
    notice: str | None


def sign_in(engine: Engine, name: str, password: str) -> str:
    """Returns the secret for the session's cookie."""
    password_hash = check_password(engine, name, password)
    secret, now = secrets.token_urlsafe(32), engine.now()
    with engine.db.transaction() as connection:
        # The row's lock keeps a session from slipping past a new password or a disabling.
        if not connection.execute(
            "UPDATE users SET signed_in_at = %s"
            " WHERE name = %s AND password_hash = %s AND disabled_at IS NULL",
            [now, name, password_hash],
        ).rowcount:
            raise RefusedError(_WRONG)
        connection.execute("DELETE FROM sessions WHERE expires_at <= %s", [now])
        connection.execute(
            "INSERT INTO sessions (digest, user_name, csrf, expires_at) VALUES (%s, %s, %s, %s)",
            [digest(secret), name, secrets.token_urlsafe(32), now + SESSION_LIFETIME],
        )
    return secret


def check_password(engine: Engine, name: str, password: str) -> str:
    """Returns the hash that it matched. An unknown name takes as long, and locks the same way."""
    # A refusal must not roll the attempt back.
    require_own_commits(engine, "Checking a password")
    _count_attempt(engine, name)
    with engine.db.connection() as connection:
        user = connection.execute(
            "SELECT password_hash FROM users WHERE name = %s AND disabled_at IS NULL", [name]
        ).fetchone()
    if user is None:
        hash_password(password)
    if user is None or not is_password(user.password_hash, password):
        raise RefusedError(_WRONG)
    with engine.db.connection() as connection:
        forget_attempts(connection, name)
    return str(user.password_hash)


def find_session(engine: Engine, secret: str) -> Session | None:
    with engine.db.connection() as connection:
        cursor = connection.cursor(row_factory=class_row(Session))
        return cursor.execute(
            "SELECT s.id, u.name, u.role, s.csrf, s.notice"
            " FROM sessions s JOIN users u ON u.name = s.user_name"
            " WHERE s.digest = %s AND s.expires_at > %s AND u.disabled_at IS NULL",
            [digest(secret), engine.now()],
        ).fetchone()


def set_notice(engine: Engine, session: Session, notice: str | None) -> None:
    with engine.db.connection() as connection:
        connection.execute("UPDATE sessions SET notice = %s WHERE id = %s", [notice, session.id])


def sign_out(engine: Engine, session: Session) -> None:
    with engine.db.connection() as connection:
        connection.execute("DELETE FROM sessions WHERE id = %s", [session.id])


def _count_attempt(engine: Engine, name: str) -> None:
    now = engine.now()
    with engine.db.transaction() as connection:
        # Taking turns keeps parallel guesses within the limit.
        connection.execute("SELECT pg_advisory_xact_lock(1869505906, 60)")
        connection.execute("DELETE FROM login_attempts WHERE at <= %s", [now - ATTEMPTS_WINDOW])
        [(count, first)] = connection.execute(
            "SELECT count(*), min(at) FROM login_attempts WHERE name_digest = %s", [digest(name)]
        )
        if count >= ATTEMPTS_MAX:
            minutes = math.ceil((first + ATTEMPTS_WINDOW - now) / timedelta(minutes=1))
            raise LockedOutError(
                f"Too many wrong passwords. Try again in {counted(minutes, 'minute')}, "
                "or ask an operator to set a new one."
            )
        connection.execute("INSERT INTO login_attempts VALUES (%s, %s)", [digest(name), now])
