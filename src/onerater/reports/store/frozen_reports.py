"""The `frozen_reports` table: which reports are kept for which closed days."""

from collections.abc import Sequence
from datetime import date
from typing import Any, Literal, NamedTuple

from psycopg.types.json import Jsonb

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_value

Name = Literal["unbilled", "mrr"]
# True of rows whose `day` is not closed, or no longer.
DAY_IS_OPEN = "(day <= closed_through()) IS NOT TRUE"


class FrozenReport(NamedTuple):
    day: date
    rows: list[dict[str, Any]] | None


def frozen_reports(connection: Connection, name: Name) -> list[FrozenReport]:
    """Returns those of closed days, the oldest first."""
    query = f"""
        SELECT day, rows FROM frozen_reports WHERE report = %s AND NOT {DAY_IS_OPEN} ORDER BY day
    """
    return fetch_all(connection, FrozenReport, query, [name])


def add_frozen_report(
    connection: Connection, name: Name, day: date, rows: Sequence[dict[str, Any]] | None = None
) -> bool:
    """Stores it, unless that day has one already. Returns whether it did."""
    query = "INSERT INTO frozen_reports VALUES (%s, %s, %s) ON CONFLICT DO NOTHING RETURNING day"
    stored = None if rows is None else Jsonb(rows)
    return find_value(connection, date, query, [name, day, stored]) is not None


def discard_open_reports(connection: Connection) -> None:
    connection.execute(f"DELETE FROM frozen_reports WHERE {DAY_IS_OPEN}")
