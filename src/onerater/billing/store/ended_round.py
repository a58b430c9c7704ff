"""The `ended_round` table: the id that the worker's round of ended subscriptions has reached."""

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_value


def round_position(connection: Connection) -> str:
    return fetch_value(connection, str, "SELECT after FROM ended_round")


def move_round_to(connection: Connection, subscription_id: str) -> None:
    connection.execute("UPDATE ended_round SET after = %s", [subscription_id])
