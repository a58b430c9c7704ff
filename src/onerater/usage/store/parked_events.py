"""The `parked_events` table: the events that no subscription takes, and why."""

from datetime import datetime

from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_value


def earliest_parked(connection: Connection, customer: str, meter: str) -> datetime | None:
    query = "SELECT min(time) FROM parked_events WHERE customer = %s AND meter = %s"
    return find_value(connection, datetime, query, [customer, meter])
