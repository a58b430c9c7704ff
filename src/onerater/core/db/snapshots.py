"""Reading the books as they stood at one instant, whatever commits meanwhile."""

from psycopg.sql import SQL

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_value


def read_one_snapshot(connection: Connection) -> None:
    """Makes the transaction read-only, on one snapshot. It must be its first statement."""
    connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")


def write_on_one_snapshot(connection: Connection) -> None:
    """Does the same for a transaction that stores what it works out, in rows of its own."""
    connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")


def export_snapshot(connection: Connection) -> str:
    """Returns a name by which other connections can see what this transaction sees."""
    return fetch_value(connection, str, "SELECT pg_export_snapshot()")


def share_snapshot(connection: Connection, name: str) -> None:
    """Makes a transaction see an exported snapshot. Call it right after `read_one_snapshot`."""
    connection.execute(SQL("SET TRANSACTION SNAPSHOT {}").format(name))
