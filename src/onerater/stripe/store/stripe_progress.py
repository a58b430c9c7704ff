"""The one row that says how far we have come with the Stripe account as a whole."""

from datetime import datetime
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_one

# For a WITH clause: remembers `%(named)s`, the prices that the catalog's plans name.
NOTE_NAMED_PRICES = "UPDATE stripe_progress SET named_prices = %(named)s"


class Progress(NamedTuple):
    """The schema explains each column."""

    connected_at: datetime | None
    reconciled_at: datetime | None
    own_context: str | None
    named_prices: list[str]


def load(connection: Connection) -> Progress:
    query = f"SELECT {', '.join(Progress._fields)} FROM stripe_progress"
    return fetch_one(connection, Progress, query)


def note_connection(connection: Connection, instant: datetime) -> None:
    """Keeps the earliest instant at which we are known to have been connected."""
    connection.execute(
        "UPDATE stripe_progress SET connected_at = %(at)s"
        " WHERE connected_at IS NULL OR connected_at > %(at)s",
        {"at": instant},
    )


def note_reconciled(connection: Connection, began_at: datetime) -> None:
    connection.execute("UPDATE stripe_progress SET reconciled_at = %s", [began_at])


def note_own_context(connection: Connection, context: str) -> None:
    connection.execute("UPDATE stripe_progress SET own_context = %s", [context])
