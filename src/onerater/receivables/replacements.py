"""Finding the invoice that stands in the place of one that was reissued."""

from typing import Any

from onerater.core.db.pool import Connection


def replacement_of(connection: Connection, invoice: int) -> Any:
    """The stored row of the latest in the chain, or None if it was never reissued."""
    query, latest = "SELECT * FROM invoices WHERE replaces = %s", None
    while row := connection.execute(query, [latest.id if latest else invoice]).fetchone():
        latest = row
    return latest
