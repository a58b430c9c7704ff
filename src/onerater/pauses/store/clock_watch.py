"""The `clock_watch` table: the latest time that is accounted for, and any leap from it."""

from datetime import datetime
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_one


class ClockWatch(NamedTuple):
    seen_at: datetime | None
    leapt_to: datetime | None


def read_watch(connection: Connection) -> ClockWatch:
    return fetch_one(connection, ClockWatch, "SELECT seen_at, leapt_to FROM clock_watch")


def accept_time(connection: Connection, now: datetime, leapt_to: datetime | None) -> bool:
    """Accounts for the time up to `now`. Returns False if the leap is no longer `leapt_to`."""
    query = """
        UPDATE clock_watch SET seen_at = greatest(seen_at, %s), leapt_to = NULL
        WHERE leapt_to IS NOT DISTINCT FROM %s
    """
    return bool(connection.execute(query, [now, leapt_to]).rowcount)


def note_leap(connection: Connection, leapt_to: datetime, seen_before: datetime) -> bool:
    """Records a leap. Returns False if one is recorded, or `seen_before` has been accounted for."""
    query = "UPDATE clock_watch SET leapt_to = %s WHERE leapt_to IS NULL AND seen_at < %s"
    return bool(connection.execute(query, [leapt_to, seen_before]).rowcount)


def restart_watch(connection: Connection, seen_at: datetime | None) -> None:
    """Forgets any leap, and watches from `seen_at` or else from the next time that is seen."""
    connection.execute("UPDATE clock_watch SET seen_at = %s, leapt_to = NULL", [seen_at])
