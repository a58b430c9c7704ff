"""The console's users."""

from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_one, find_value
from onerater.errors import NotFoundError

Role = Literal["operator", "read_only"]


class UserView(BaseModel):
    name: str
    role: Role
    created_at: datetime
    signed_in_at: datetime | None
    disabled_at: datetime | None


class Rights(NamedTuple):
    role: Role
    disabled_at: datetime | None


def all_users(connection: Connection) -> list[UserView]:
    query = f"SELECT {', '.join(UserView.model_fields)} FROM users ORDER BY name"
    return fetch_all(connection, UserView, query)


def active_password_hash(connection: Connection, name: str) -> str | None:
    query = "SELECT password_hash FROM users WHERE name = %s AND disabled_at IS NULL"
    return find_value(connection, str, query, [name])


def lock_user(connection: Connection, name: str) -> Rights:
    query = "SELECT role, disabled_at FROM users WHERE name = %s FOR NO KEY UPDATE"
    if (rights := find_one(connection, Rights, query, [name])) is None:
        raise NotFoundError(f"There is no user named {name!r}.")
    return rights


def add_user(
    connection: Connection, name: str, role: Role, password_hash: str, now: datetime
) -> bool:
    """Stores the user, or returns False if the name is taken."""
    added = connection.execute(
        "INSERT INTO users (name, role, password_hash, created_at) VALUES (%s, %s, %s, %s)"
        " ON CONFLICT DO NOTHING",
        [name, role, password_hash, now],
    )
    return added.rowcount > 0


def save_password_hash(connection: Connection, name: str, password_hash: str) -> None:
    connection.execute("UPDATE users SET password_hash = %s WHERE name = %s", [password_hash, name])


def save_role(connection: Connection, name: str, role: Role) -> None:
    connection.execute("UPDATE users SET role = %s WHERE name = %s", [role, name])


def save_disabled_at(connection: Connection, name: str, at: datetime | None) -> None:
    connection.execute("UPDATE users SET disabled_at = %s WHERE name = %s", [at, name])


def mark_signed_in(connection: Connection, name: str, password_hash: str, now: datetime) -> bool:
    """Records a sign-in, or returns False if the user is now disabled or has another password."""
    marked = connection.execute(
        "UPDATE users SET signed_in_at = %s"
        " WHERE name = %s AND password_hash = %s AND disabled_at IS NULL",
        [now, name, password_hash],
    )
    return marked.rowcount > 0
