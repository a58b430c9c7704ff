"""The mail_pulse table: when a process that can send mail last looked for some."""

from datetime import datetime, timedelta

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_value

# For a statement with the parameter `pulse_since`.
HAS_PULSE = "EXISTS (SELECT FROM mail_pulse WHERE seen_at > %(pulse_since)s)"


def has_pulse_in_round(connection: Connection, now: datetime, length: timedelta) -> bool:
    """Tells whether the last pulse and `now` fall in the same one of rounds of that length."""
    query = (
        "SELECT EXISTS (SELECT FROM mail_pulse WHERE date_bin(%(round)s, seen_at, 'epoch')"
        " = date_bin(%(round)s, %(now)s, 'epoch'))"
    )
    return fetch_value(connection, bool, query, {"round": length, "now": now})


def record_pulse(connection: Connection, now: datetime) -> None:
    connection.execute(
        "INSERT INTO mail_pulse (seen_at) VALUES (%s)"
        " ON CONFLICT (is_only_row) DO UPDATE SET seen_at = excluded.seen_at",
        [now],
    )


def forget_pulse(connection: Connection) -> None:
    connection.execute("DELETE FROM mail_pulse")
