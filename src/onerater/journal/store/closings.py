"""The `closings` table: each closing and reopening of the books. The last one holds."""

from datetime import date, datetime
from typing import Any, Literal, NamedTuple

from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_value


class Closing(NamedTuple):
    action: Literal["close", "reopen"]
    # The last day that is closed afterwards, or None if a reopening leaves none.
    through: date | None
    actor: str
    reason: str | None
    at: datetime
    catalog_version: int | None
    # What its checklist had that was not clear.
    open_items: list[dict[str, Any]] = []  # noqa: RUF012


_COLUMNS = ", ".join(Closing._fields)


def append_closing(connection: Connection, closing: Closing) -> None:
    """Stores it, once the postings in flight have committed."""
    connection.execute(
        f"INSERT INTO closings ({_COLUMNS}) VALUES (%s, %s, %s, %s, %s, %s, %s)",
        [*closing[:-1], as_json(closing.open_items)],
    )


def load_closings(connection: Connection) -> list[Closing]:
    """Returns them all, the oldest first."""
    return fetch_all(connection, Closing, f"SELECT {_COLUMNS} FROM closings ORDER BY id")


def closed_through(connection: Connection) -> date | None:
    return find_value(connection, date, "SELECT closed_through()")
