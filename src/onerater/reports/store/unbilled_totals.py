"""The `unbilled_totals` table: one row, with the totals of the last full pricing."""

from datetime import datetime
from typing import Any, NamedTuple

from psycopg.types.json import Jsonb

from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_one


class StoredTotals(NamedTuple):
    priced_at: datetime
    totals: list[dict[str, Any]]


def find_totals(connection: Connection) -> StoredTotals | None:
    return find_one(connection, StoredTotals, "SELECT priced_at, totals FROM unbilled_totals")


def store_totals(connection: Connection, stored: StoredTotals) -> None:
    connection.execute(
        "INSERT INTO unbilled_totals VALUES (true, %s, %s) ON CONFLICT (is_only_row)"
        " DO UPDATE SET priced_at = excluded.priced_at, totals = excluded.totals",
        [stored.priced_at, Jsonb(stored.totals)],
    )
