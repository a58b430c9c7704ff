"""How often each customer's links were revoked. A link works only in its own generation."""

from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_value


def link_generation(connection: Connection, customer: str) -> int:
    query = "SELECT generation FROM link_generations WHERE customer = %s"
    return find_value(connection, int, query, [customer]) or 0


def start_link_generation(connection: Connection, customer: str) -> None:
    connection.execute(
        "INSERT INTO link_generations AS g VALUES (%s, 1)"
        " ON CONFLICT (customer) DO UPDATE SET generation = g.generation + 1",
        [customer],
    )
