"""The `catalogs` table: every version of the catalog. Rows are final."""

from collections.abc import Generator
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from psycopg.rows import args_row

from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_one


class LatestVersion(NamedTuple):
    version: int
    # Tells it from the same version of other books.
    cache_key: UUID


class CatalogRow(NamedTuple):
    version: int
    effective_from: datetime
    first_prices: list[dict[str, str]]
    # JSON, not yet parsed.
    content: str


def latest_version(connection: Connection) -> LatestVersion | None:
    query = "SELECT version, cache_key FROM catalogs ORDER BY version DESC LIMIT 1"
    return find_one(connection, LatestVersion, query)


def stream_versions(connection: Connection, last: int) -> Generator[CatalogRow, None, None]:
    """Yields the versions, oldest first, and one at a time, as together they may be large."""
    query = """
        SELECT version, effective_from, first_prices, content::text FROM catalogs
        WHERE version <= %s ORDER BY version
    """
    yield from connection.cursor(row_factory=args_row(CatalogRow)).stream(query, [last])


def lock_catalogs(connection: Connection) -> None:
    """Keeps others from adding a version until commit."""
    connection.execute("LOCK TABLE catalogs IN EXCLUSIVE MODE")


def insert_version(
    connection: Connection, version: int, now: datetime, content: str, first_prices: str
) -> None:
    """Stores a version, whose `content` and `first_prices` are JSON."""
    connection.execute(
        "INSERT INTO catalogs (version, effective_from, content, first_prices)"
        " VALUES (%s, %s, %s, %s)",
        [version, now, content, first_prices],
    )
