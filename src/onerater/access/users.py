"""The people who may sign in to the console."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from pydantic import Field, StringConstraints

from onerater.access.store.login_attempts import forget_attempts
from onerater.access.store.sessions import end_sessions_of
from onerater.access.store.users import (
    Role,
    UserView,
    add_user,
    all_users,
    lock_user,
    save_disabled_at,
    save_password_hash,
    save_role,
)
from onerater.core.activity import record_activity, record_change
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import RefusedError

PASSWORD_LENGTH_MIN = 12

Password = Annotated[
    str,
    StringConstraints(min_length=PASSWORD_LENGTH_MIN, max_length=1_000, strip_whitespace=False),
    Field(repr=False),
]

_hasher = PasswordHasher()
# Each hash takes 64 MiB, so a crowd at the login page has to queue.
_hashing = threading.BoundedSemaphore(2)


class NewPassword(Input, hide_input_in_errors=True):
    password: Password


class NewUser(NewPassword):
    name: Id
    role: Role = "read_only"


def create_user(engine: Engine, request: NewUser) -> None:
    password_hash = hash_password(request.password)
    with engine.db.transaction() as connection:
        if not add_user(connection, request.name, request.role, password_hash, engine.now()):
            raise RefusedError(f"There is already a user named {request.name!r}.")
        forget_attempts(connection, digest(request.name))
        subject = f"user:{request.name}"
        record_activity(connection, engine, "user created", subject, role=request.role)


def set_password(engine: Engine, name: str, request: NewPassword) -> None:
    """Sets the password, signs the user out everywhere, and lifts a lock-out."""
    password_hash = hash_password(request.password)
    with _changing(engine, name, "password changed") as connection:
        save_password_hash(connection, name, password_hash)


def set_role(engine: Engine, name: str, role: Role) -> None:
    with _changing(engine, name, f"role set to {role}") as connection:
        save_role(connection, name, role)


def disable_user(engine: Engine, name: str) -> None:
    with _changing(engine, name, "user disabled") as connection:
        save_disabled_at(connection, name, engine.now())


def enable_user(engine: Engine, name: str) -> None:
    with _changing(engine, name, "user enabled") as connection:
        save_disabled_at(connection, name, None)


def list_users(engine: Engine) -> list[UserView]:
    with engine.db.connection() as connection:
        return all_users(connection)


def hash_password(password: str) -> str:
    with _hashing:
        return _hasher.hash(password)


def is_password(password_hash: str, password: str) -> bool:
    with _hashing:
        try:
            return _hasher.verify(password_hash, password)
        except VerificationError:
            return False


def digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


@contextmanager
def _changing(engine: Engine, name: str, action: str) -> Iterator[Connection]:
    """Locks the user for a change, then signs them out everywhere and records what changed."""
    with engine.db.transaction() as connection:
        before = lock_user(connection, name)._asdict()
        refuse_if_changed(engine, f"user:{name}", before)
        yield connection
        after = lock_user(connection, name)._asdict()
        end_sessions_of(connection, name)
        forget_attempts(connection, digest(name))
        record_change(connection, engine, action, f"user:{name}", before, after)
