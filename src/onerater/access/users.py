"""The people who may sign in to the console."""

import hashlib
import threading
from datetime import datetime
from typing import Annotated, Literal

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from pydantic import BaseModel, Field, StringConstraints

from onerater.core.activity import record_activity, record_change
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import NotFoundError, RefusedError

PASSWORD_LENGTH_MIN = 12

Role = Literal["operator", "read_only"]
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


class UserView(BaseModel):
    name: str
    role: Role
    created_at: datetime
    signed_in_at: datetime | None
    disabled_at: datetime | None


def create_user(engine: Engine, request: NewUser) -> None:
    password_hash = hash_password(request.password)
    with engine.db.transaction() as connection:
        if not connection.execute(
            "INSERT INTO users (name, role, password_hash, created_at) VALUES (%s, %s, %s, %s)"
            " ON CONFLICT DO NOTHING",
            [request.name, request.role, password_hash, engine.now()],
        ).rowcount:
            raise RefusedError(f"There is already a user named {request.name!r}.")
        forget_attempts(connection, request.name)
        subject = f"user:{request.name}"
        record_activity(connection, engine, "user created", subject, role=request.role)


def set_password(engine: Engine, name: str, request: NewPassword) -> None:
    """Signs the user out everywhere, and lifts a lock-out."""
    _change(engine, name, "password changed", "password_hash", hash_password(request.password))


def set_role(engine: Engine, name: str, role: Role) -> None:
    _change(engine, name, f"role set to {role}", "role", role)


def disable_user(engine: Engine, name: str) -> None:
    _change(engine, name, "user disabled", "disabled_at", engine.now())


def enable_user(engine: Engine, name: str) -> None:
    _change(engine, name, "user enabled", "disabled_at", None)


def list_users(engine: Engine) -> list[UserView]:
    with engine.db.connection() as connection:
        rows = connection.execute("SELECT * FROM users ORDER BY name")
        return [UserView(**row._asdict()) for row in rows]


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


def forget_attempts(connection: Connection, name: str) -> None:
    connection.execute("DELETE FROM login_attempts WHERE name_digest = %s", [digest(name)])


def _change(engine: Engine, name: str, action: str, column: str, value: object) -> None:
    with engine.db.transaction() as connection:
        query = "SELECT role, disabled_at FROM users WHERE name = %s FOR NO KEY UPDATE"
        if (before := connection.execute(query, [name]).fetchone()) is None:
            raise NotFoundError(f"There is no user named {name!r}.")
        refuse_if_changed(engine, f"user:{name}", before._asdict())
        update = f"UPDATE users SET {column} = %s WHERE name = %s RETURNING role, disabled_at"
        [after] = connection.execute(update, [value, name])
        connection.execute("DELETE FROM sessions WHERE user_name = %s", [name])
        forget_attempts(connection, name)
        record_change(connection, engine, action, f"user:{name}", before._asdict(), after._asdict())
