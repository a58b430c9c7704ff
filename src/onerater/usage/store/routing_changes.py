"""The `routing_changes` table: subscriptions whose customers' events must be routed afresh."""

from collections.abc import Iterable

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection

# Followed by a query that gives the ids of subscriptions.
NOTE_ROUTING_CHANGES = "INSERT INTO routing_changes (subscription)"


def note_routing_change(connection: Connection, subscription_ids: Iterable[str]) -> None:
    """Notes new subscriptions or changes of plan. A new end is noted by the schema."""
    connection.execute(
        f"{NOTE_ROUTING_CHANGES} SELECT unnest(%s::text[])", [text_array(subscription_ids)]
    )


def note_routing_change_where_parked(connection: Connection) -> None:
    """Notes every subscription of the customers that have parked events."""
    connection.execute(
        f"{NOTE_ROUTING_CHANGES}"
        " SELECT id FROM subscriptions WHERE customer IN (SELECT customer FROM parked_events)"
    )


def drop_own_routing_changes(connection: Connection, *, keeping: Iterable[str]) -> None:
    """Deletes the changes that this transaction noted, except for the subscriptions given."""
    connection.execute(
        "DELETE FROM routing_changes"
        " WHERE noted_by = pg_current_xact_id() AND subscription <> ALL(%s::text[])",
        [text_array(keeping)],
    )
