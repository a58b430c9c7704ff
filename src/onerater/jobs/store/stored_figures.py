"""The last result of each piece of work that is too slow for a page."""

from datetime import datetime
from typing import Any, NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_one


class FigureRow(NamedTuple):
    content: dict[str, Any] | None
    started_at: datetime
    computed_at: datetime | None
    finished_at: datetime | None
    failure: str | None


def find_figures(connection: Connection, name: str) -> FigureRow | None:
    query = f"SELECT {', '.join(FigureRow._fields)} FROM stored_figures WHERE name = %s"
    return find_one(connection, FigureRow, query, [name])


def begin_figures(connection: Connection, name: str, now: datetime) -> None:
    """Records the start as a failure, which stands if the process dies."""
    connection.execute(
        "INSERT INTO stored_figures (name, started_at, failure) VALUES (%s, %s, %s)"
        " ON CONFLICT (name) DO UPDATE"
        " SET started_at = excluded.started_at, failure = excluded.failure",
        [name, now, "It stopped before it was done."],
    )


def finish_figures(connection: Connection, name: str, content_json: str, now: datetime) -> None:
    connection.execute(
        "UPDATE stored_figures SET computed_at = started_at, finished_at = %s, content = %s,"
        " failure = NULL WHERE name = %s",
        [now, content_json, name],
    )


def fail_figures(connection: Connection, name: str, failure: str) -> None:
    connection.execute("UPDATE stored_figures SET failure = %s WHERE name = %s", [failure, name])


def delete_figures(connection: Connection, name: str) -> None:
    connection.execute("DELETE FROM stored_figures WHERE name = %s", [name])


def delete_figures_before(connection: Connection, instant: datetime) -> None:
    connection.execute("DELETE FROM stored_figures WHERE started_at < %s", [instant])
