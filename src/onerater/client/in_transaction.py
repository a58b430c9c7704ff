"""Usage that commits or rolls back with the application's own work."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from onerater.client.events import Properties, Value, encode_event

if TYPE_CHECKING:
    import psycopg

# The inbox has no key that could clash and takes no lock that billing needs, so the transaction
# may stay open for as long as it likes. Names are qualified, as the search path is not ours.
_INSERT = (
    "INSERT INTO onerater.event_inbox (event)"
    " VALUES (pg_catalog.convert_from(%b, 'UTF8')::pg_catalog.json)"
)


def record_usage(
    connection: "psycopg.Connection[Any]",
    *,
    id: str,
    customer: str,
    meter: str,
    time: datetime | str,
    value: Value = None,
    subscription: str | None = None,
    properties: Properties | None = None,
) -> None:
    """Adds the event to the connection's transaction, and neither commits nor rolls back.

    A malformed event raises `InvalidInputError` before anything is sent, so the transaction can
    go on. One that only the catalog can fault becomes a finding after the commit.
    """
    import psycopg

    if not isinstance(connection, psycopg.Connection):
        raise TypeError("Pass a psycopg 3 Connection; an AsyncConnection has record_usage_async.")
    event = encode_event(id, customer, meter, time, value, subscription, properties)
    # Not connection.cursor(), whose class may want other placeholders.
    with psycopg.Cursor(connection) as cursor:
        cursor.execute(_INSERT, [event])


async def record_usage_async(
    connection: "psycopg.AsyncConnection[Any]",
    *,
    id: str,
    customer: str,
    meter: str,
    time: datetime | str,
    value: Value = None,
    subscription: str | None = None,
    properties: Properties | None = None,
) -> None:
    """Does what `record_usage` does, on an asynchronous connection."""
    import psycopg

    if not isinstance(connection, psycopg.AsyncConnection):
        raise TypeError("Pass a psycopg 3 AsyncConnection; a Connection has record_usage.")
    event = encode_event(id, customer, meter, time, value, subscription, properties)
    async with psycopg.AsyncCursor(connection) as cursor:
        await cursor.execute(_INSERT, [event])
