"""The record of who changed what."""

from datetime import datetime
from typing import Any

import msgspec
from pydantic import BaseModel

from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.errors import InvalidInputError
from onerater.paging import Page


class Activity(BaseModel):
    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    detail: dict[str, Any]


def record_activity(
    connection: Connection, engine: Engine, action: str, subject: str, /, **detail: object
) -> None:
    """Call it in the transaction that makes the change. A subject reads `customer:acme`."""
    connection.execute(
        "INSERT INTO activity (at, actor, action, subject, detail) VALUES (%s, %s, %s, %s, %s)",
        [engine.now(), engine.actor, action, subject, msgspec.json.encode(detail).decode()],
    )


def list_activity(
    engine: Engine, *, subject: str | None = None, after: str | None = None, limit: int = 100
) -> Page[Activity]:
    """Newest first."""
    if after and not (after.isascii() and after.isdigit() and len(after) < 19):
        raise InvalidInputError("after must be the `next` of the page before.")
    filters = {"subject = %s": subject, "id < %s::bigint": after}
    chosen = {condition: value for condition, value in filters.items() if value}
    with engine.db.connection() as connection:
        rows = connection.execute(
            f"SELECT * FROM activity WHERE {' AND '.join(chosen) or 'true'}"
            " ORDER BY id DESC LIMIT %s",
            [*chosen.values(), limit + 1],
        ).fetchall()
    items = [Activity(**row._asdict()) for row in rows[:limit]]
    return Page[Activity](items=items, next=str(items[-1].id) if len(rows) > limit else None)
