"""Moving many rows in one statement."""

from collections.abc import Iterable, Sequence

import msgspec
import psycopg
from psycopg.sql import SQL, Identifier

from onerater.core.db.pool import Connection
from onerater.errors import UnavailableError


def copy_rows(
    connection: Connection,
    table: str,
    columns: str,
    rows: Iterable[Sequence[object]],
    types: str = "",
) -> None:
    """Inserts the rows with COPY.

    Given the columns' exact types, the rows go in binary, which is quicker at both ends.
    The server stores rows while a generator makes more, so that must not use the connection.
    """
    rest = iter(rows)
    if (first := next(rest, None)) is None:
        return
    command = f"COPY {table} ({columns}) FROM STDIN {'(FORMAT binary)' if types else ''}"
    with connection.cursor().copy(command) as copy:
        if types:
            copy.set_types(types.split())
        copy.write_row(first)
        for row in rest:
            copy.write_row(row)


def create_temporary_table(connection: Connection, definition: str) -> None:
    try:
        connection.execute(f"CREATE TEMPORARY TABLE {definition}")
    except psycopg.errors.InsufficientPrivilege:
        raise UnavailableError(
            f"This needs a temporary table. Run: {temporary_grant(connection)}"
        ) from None


def temporary_grant(connection: Connection) -> str:
    grant = SQL("GRANT TEMPORARY ON DATABASE {} TO {}")
    names = connection.info.dbname, connection.info.user
    return grant.format(*map(Identifier, names)).as_string()


def as_json(values: Iterable[object]) -> str:
    """Encodes one parameter for json_to_recordset(), which is far quicker to send than arrays."""
    return msgspec.json.encode(list(values)).decode()


def text_array(values: Iterable[str]) -> str:
    """Writes a `text[]` literal.

    The driver's own list adapter is ten times slower on long lists.
    """
    quoted = '","'.join([value.replace("\\", "\\\\").replace('"', '\\"') for value in values])
    return f'{{"{quoted}"}}' if quoted else "{}"
