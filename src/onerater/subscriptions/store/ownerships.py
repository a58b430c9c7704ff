"""The `ownerships` table: which rater billed a subscription's seats, and when."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from onerater.core.db.bulk import copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_value


class Ownership(NamedTuple):
    subscription: str
    rater: Literal["onerater", "stripe", "elsewhere"]
    starts_at: datetime
    ends_at: datetime | None = None
    stripe_sub_id: str | None = None


_COLUMNS = ", ".join(Ownership._fields)
_LATEST = (
    "SELECT id FROM ownerships WHERE subscription = %s ORDER BY starts_at DESC, id DESC LIMIT 1"
)


def ownerships_of(connection: Connection, subscriptions: Iterable[str]) -> list[Ownership]:
    """Returns their ownerships, oldest first."""
    query = f"""
        SELECT {_COLUMNS} FROM ownerships WHERE subscription = ANY(%s::text[])
        ORDER BY starts_at, id
    """
    return fetch_all(connection, Ownership, query, [text_array(subscriptions)])


def was_ever_ours(connection: Connection, subscription: str) -> bool:
    query = "SELECT EXISTS (SELECT FROM ownerships WHERE subscription = %s AND rater = 'onerater')"
    return fetch_value(connection, bool, query, [subscription])


def insert_ownerships(connection: Connection, ownerships: Sequence[Ownership]) -> None:
    copy_rows(connection, "ownerships", _COLUMNS, ownerships)


def begin_ownership(
    connection: Connection, subscription: str, start: datetime, stripe_sub_id: str | None = None
) -> None:
    """Begins that Stripe subscription's ownership or, without one, ours."""
    connection.execute(
        "INSERT INTO ownerships (subscription, rater, starts_at, stripe_sub_id)"
        " VALUES (%s, %s, %s, %s)",
        [subscription, "stripe" if stripe_sub_id else "onerater", start, stripe_sub_id],
    )


def end_ownership(connection: Connection, subscription: str, end: datetime) -> datetime:
    """Ends the latest ownership, no earlier than it began, and returns when."""
    query = f"""
        UPDATE ownerships SET ends_at = greatest(starts_at, %s) WHERE id = ({_LATEST})
        RETURNING ends_at
    """
    return fetch_value(connection, datetime, query, [end, subscription])


def reopen_ownership(connection: Connection, subscription: str) -> None:
    """Takes back the end of the latest ownership."""
    query = f"UPDATE ownerships SET ends_at = NULL WHERE id = ({_LATEST})"
    connection.execute(query, [subscription])
