"""The rows of the activity, which are only ever added."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all


class ActivityRow(NamedTuple):
    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    detail: dict[str, Any]
    changes: dict[str, Any]


def add_activity(
    connection: Connection,
    at: datetime,
    actor: str,
    action: str,
    subject: str,
    detail: Mapping[str, object],
    changes: Mapping[str, object],
) -> None:
    documents = [msgspec.json.encode(each).decode() for each in (detail, changes)]
    connection.execute(
        "INSERT INTO activity (at, actor, action, subject, detail, changes)"
        " VALUES (%s, %s, %s, %s, %s, %s)",
        [at, actor, action, subject, *documents],
    )


def latest_activity(
    connection: Connection, *, subject: str | None, before_id: str | None, limit: int
) -> list[ActivityRow]:
    filters = {"subject = %s": subject, "id < %s::bigint": before_id}
    chosen = {condition: value for condition, value in filters.items() if value}
    query = f"""
        SELECT id, at, actor, action, subject, detail, changes FROM activity
        WHERE {" AND ".join(chosen) or "true"} ORDER BY id DESC LIMIT %s
    """
    return fetch_all(connection, ActivityRow, query, [*chosen.values(), limit])
