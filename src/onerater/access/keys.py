"""API keys. Only their hashes are stored."""

import hashlib
import secrets
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel

from onerater.core.activity import record_activity
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input
from onerater.errors import NotFoundError, RefusedError

KeyScope = Literal["full", "usage"]


class NewKey(Input):
    name: Id
    scope: KeyScope = "full"


class KeyView(BaseModel):
    name: str
    scope: KeyScope
    ending: str
    created_at: datetime
    revoked_at: datetime | None


class Caller(NamedTuple):
    name: str
    scope: KeyScope


def create_key(engine: Engine, request: NewKey) -> str:
    """Returns the key, which cannot be shown again."""
    key = f"ork_{secrets.token_hex(32)}"
    with engine.db.transaction() as connection:
        if not connection.execute(
            "INSERT INTO api_keys (name, scope, digest, ending, created_at)"
            " VALUES (%s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
            [request.name, request.scope, digest_of(key.encode()), key[-4:], engine.now()],
        ).rowcount:
            raise RefusedError(
                f"There is already a key named {request.name!r}; revoke it or choose another name."
            )
        subject = f"key:{request.name}"
        record_activity(connection, engine, "key created", subject, scope=request.scope)
    return key


def revoke_key(engine: Engine, name: str) -> None:
    with engine.db.transaction() as connection:
        if not connection.execute(
            "UPDATE api_keys SET revoked_at = %s WHERE name = %s AND revoked_at IS NULL",
            [engine.now(), name],
        ).rowcount:
            raise NotFoundError(f"There is no live key named {name!r}; see onerater keys list.")
        record_activity(connection, engine, "key revoked", f"key:{name}")


def list_keys(engine: Engine) -> list[KeyView]:
    with engine.db.connection() as connection:
        rows = connection.execute("SELECT * FROM api_keys ORDER BY id")
        return [KeyView(**row._asdict()) for row in rows]


def live_keys(engine: Engine) -> dict[bytes, Caller]:
    """By digest."""
    with engine.db.connection() as connection:
        rows = connection.execute("SELECT * FROM api_keys WHERE revoked_at IS NULL")
        return {row.digest: Caller(row.name, row.scope) for row in rows}


def digest_of(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
