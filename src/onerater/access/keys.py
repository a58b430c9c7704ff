"""API keys. Only their hashes are stored."""

import hashlib
import secrets
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

from onerater.access.store.api_keys import KeyScope, add_key, all_keys, mark_revoked, unrevoked_keys
from onerater.core.activity import record_activity
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input
from onerater.errors import NotFoundError, RefusedError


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
    """Makes a key and returns it. It cannot be shown again."""
    key = f"ork_{secrets.token_hex(32)}"
    with engine.db.transaction() as connection:
        digest, ending = digest_of(key.encode()), key[-4:]
        if not add_key(connection, request.name, request.scope, digest, ending, engine.now()):
            raise RefusedError(
                f"There is already a key named {request.name!r}; revoke it or choose another name."
            )
        subject = f"key:{request.name}"
        record_activity(connection, engine, "key created", subject, scope=request.scope)
    return key


def revoke_key(engine: Engine, name: str) -> None:
    with engine.db.transaction() as connection:
        if not mark_revoked(connection, name, engine.now()):
            raise NotFoundError(f"There is no live key named {name!r}; see onerater keys list.")
        record_activity(connection, engine, "key revoked", f"key:{name}")


def list_keys(engine: Engine) -> list[KeyView]:
    with engine.db.connection() as connection:
        return [KeyView(**row._asdict()) for row in all_keys(connection)]


def live_keys(engine: Engine) -> dict[bytes, Caller]:
    """Returns who may call, by the digest of their key."""
    with engine.db.connection() as connection:
        return {row.digest: Caller(row.name, row.scope) for row in unrevoked_keys(connection)}


def digest_of(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
