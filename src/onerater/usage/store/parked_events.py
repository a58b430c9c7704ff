"""The `parked_events` table: the events that no subscription takes, and why."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from onerater.core.db.bulk import as_json, copy_rows
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_value
from onerater.usage.events import Event
from onerater.usage.views import ParkedEvent

# For a statement that has defined the events `named`.
UNPARK_NAMED = """
    DELETE FROM parked_events p USING named n WHERE (p.customer, p.id) = (n.customer, n.id)
"""


class ParkedGroup(NamedTuple):
    customer: str
    meter: str
    reason: str
    events: int
    first: datetime
    last: datetime
    # The events of all groups, those past the limit included.
    total: int


def park(connection: Connection, events: Sequence[Event]) -> None:
    rows = [(e.customer, e.id, e.revision, e.meter, e.time, e.parked_because) for e in events]
    copy_rows(connection, "parked_events", "customer, id, revision, meter, time, reason", rows)


def save_parking_reasons(connection: Connection, events: Sequence[Event]) -> None:
    connection.execute(
        """
        UPDATE parked_events p SET reason = n.parked_because
        FROM json_to_recordset(%s) AS n (customer text, id text, parked_because text)
        WHERE (p.customer, p.id) = (n.customer, n.id)
        """,
        [as_json(events)],
    )


def has_parked_events(connection: Connection, customer: str) -> bool:
    query = "SELECT true FROM parked_events WHERE customer = %s LIMIT 1"
    return bool(find_value(connection, bool, query, [customer]))


def are_more_parked_than(connection: Connection, count: int) -> bool:
    query = "SELECT true FROM parked_events OFFSET %s LIMIT 1"
    return bool(find_value(connection, bool, query, [count]))


def parked_page(
    connection: Connection, customer: str | None, after: tuple[str, str], limit: int
) -> list[ParkedEvent]:
    query = f"""
        SELECT p.customer, p.id, p.meter, p.time, coalesce(e.label, e.value::text) AS value,
               coalesce(e.properties, '{{}}') AS properties,
               p.reason
        FROM (SELECT * FROM parked_events
              WHERE (customer, id) > (%s, %s) AND customer {"=" if customer else ">"} %s
              ORDER BY customer, id LIMIT %s) p
        JOIN events e USING (customer, id, revision) ORDER BY p.customer, p.id
    """
    return fetch_all(connection, ParkedEvent, query, [*after, customer or "", limit])


def parked_groups(connection: Connection, limit: int) -> list[ParkedGroup]:
    query = """
        SELECT customer, meter, reason, count(*) AS events, min(time) AS first, max(time) AS last,
               sum(count(*)) OVER ()::bigint AS total
        FROM parked_events GROUP BY 1, 2, 3 ORDER BY 1, 2, 3 LIMIT %s
    """
    return fetch_all(connection, ParkedGroup, query, [limit])


def earliest_parked(connection: Connection, customer: str, meter: str) -> datetime | None:
    query = "SELECT min(time) FROM parked_events WHERE customer = %s AND meter = %s"
    return find_value(connection, datetime, query, [customer, meter])
