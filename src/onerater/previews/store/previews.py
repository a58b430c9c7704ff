"""What each preview showed and rested on, until it can no longer be confirmed."""

import json
from datetime import datetime
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_one
from onerater.core.unchanged import Facts


class StoredPreview(NamedTuple):
    confirmation: str
    made_at: datetime
    watermark: int
    # By subject.
    facts: dict[str, Facts]
    figures: Facts
    is_confirmed: bool = False


def add_preview(connection: Connection, preview: StoredPreview) -> None:
    documents = json.dumps(preview.facts), json.dumps(preview.figures)
    connection.execute(
        "INSERT INTO previews (confirmation, made_at, watermark, facts, figures)"
        " VALUES (%s, %s, %s, %s, %s)",
        [preview.confirmation, preview.made_at, preview.watermark, *documents],
    )


def find_preview(
    connection: Connection, confirmation: str, made_since: datetime
) -> StoredPreview | None:
    query = """
        SELECT confirmation, made_at, watermark, facts, figures, is_confirmed FROM previews
        WHERE confirmation = %s AND made_at >= %s
    """
    return find_one(connection, StoredPreview, query, [confirmation, made_since])


def mark_confirmed(connection: Connection, confirmation: str) -> bool:
    """Returns False if it was confirmed already."""
    query = "UPDATE previews SET is_confirmed = true WHERE confirmation = %s AND NOT is_confirmed"
    return bool(connection.execute(query, [confirmation]).rowcount)


def delete_previews_before(connection: Connection, time: datetime) -> None:
    connection.execute("DELETE FROM previews WHERE made_at < %s", [time])
