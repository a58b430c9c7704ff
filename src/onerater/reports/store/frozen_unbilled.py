"""The `frozen_unbilled` table: the rows of the unbilled report on closed days."""

from collections.abc import Generator, Sequence
from datetime import date

from onerater.core.db.bulk import copy_rows
from onerater.core.db.pool import Connection
from onerater.core.db.rows import stream_pages
from onerater.reports.store.frozen_reports import DAY_IS_OPEN
from onerater.reports.store.priced import Priced

_COLUMNS = ", ".join(Priced._fields)


def store_unbilled(connection: Connection, day: date, rows: Sequence[Priced]) -> None:
    copy_rows(connection, "frozen_unbilled", f"day, {_COLUMNS}", ((day, *row) for row in rows))


def stream_unbilled(connection: Connection, day: date) -> Generator[list[Priced]]:
    query = f"SELECT {_COLUMNS} FROM frozen_unbilled WHERE day = %s"
    return stream_pages(connection, Priced, query, [day])


def discard_open_unbilled(connection: Connection) -> None:
    connection.execute(f"DELETE FROM frozen_unbilled WHERE {DAY_IS_OPEN}")
