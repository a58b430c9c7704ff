"""Signing in and out. Attempts are counted in the database, so every server shares the limit."""

import math
import secrets
from datetime import timedelta

from onerater.access.store.login_attempts import (
    add_attempt,
    attempt_times,
    forget_attempts,
    forget_attempts_until,
)
from onerater.access.store.sessions import (
    Session,
    add_session,
    delete_expired_sessions,
    end_session,
    live_session,
    save_notice,
)
from onerater.access.store.users import active_password_hash, mark_signed_in
from onerater.access.users import digest, hash_password, is_password
from onerater.core.db.locks import Lock, lock_until_commit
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


def sign_in(engine: Engine, name: str, password: str) -> str:
    """Starts a session, and returns the secret for its cookie."""
    password_hash = check_password(engine, name, password)
    secret, now = secrets.token_urlsafe(32), engine.now()
    with engine.db.transaction() as connection:
        # The row's lock keeps a session from slipping past a new password or a disabling.
        if not mark_signed_in(connection, name, password_hash, now):
            raise RefusedError(_WRONG)
        delete_expired_sessions(connection, now)
        csrf = secrets.token_urlsafe(32)
        add_session(connection, digest(secret), name, csrf, now + SESSION_LIFETIME)
    return secret


def check_password(engine: Engine, name: str, password: str) -> str:
    """Refuses a wrong password, or returns the hash that it matched.

    An unknown name takes as long, and is locked out in the same way.
    """
    # A refusal must not roll the attempt back.
    require_own_commits(engine, "Checking a password")
    _count_attempt(engine, name)
    with engine.db.connection() as connection:
        password_hash = active_password_hash(connection, name)
    if password_hash is None:
        hash_password(password)
    if password_hash is None or not is_password(password_hash, password):
        raise RefusedError(_WRONG)
    with engine.db.connection() as connection:
        forget_attempts(connection, digest(name))
    return password_hash


def find_session(engine: Engine, secret: str) -> Session | None:
    with engine.db.connection() as connection:
        return live_session(connection, digest(secret), engine.now())


def set_notice(engine: Engine, session: Session, notice: str | None) -> None:
    with engine.db.connection() as connection:
        save_notice(connection, session.id, notice)


def sign_out(engine: Engine, session: Session) -> None:
    with engine.db.connection() as connection:
        end_session(connection, session.id)


def _count_attempt(engine: Engine, name: str) -> None:
    now = engine.now()
    with engine.db.transaction() as connection:
        # Taking turns keeps parallel guesses within the limit.
        lock_until_commit(connection, Lock.SIGN_IN)
        forget_attempts_until(connection, now - ATTEMPTS_WINDOW)
        if len(attempts := attempt_times(connection, digest(name))) >= ATTEMPTS_MAX:
            minutes = math.ceil((min(attempts) + ATTEMPTS_WINDOW - now) / timedelta(minutes=1))
            raise LockedOutError(
                f"Too many wrong passwords. Try again in {counted(minutes, 'minute')}, "
                "or ask an operator to set a new one."
            )
        add_attempt(connection, digest(name), now)
