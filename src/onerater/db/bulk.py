"""Moving many rows in one statement."""

from collections.abc import Iterable, Sequence

import msgspec

from onerater.db.pool import Connection


def copy_rows(
    connection: Connection, table: str, columns: str, rows: Sequence[Sequence[object]]
) -> None:
    if not rows:
        return
    with connection.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


def as_json(values: Iterable[object]) -> str:
    """One parameter for json_to_recordset() and its kin; far quicker to send than arrays."""
    return msgspec.json.encode(list(values)).decode()


def text_array(values: Iterable[str]) -> str:
    """A `text[]` literal. The driver's own list adapter is ten times slower on long lists."""
    quoted = '","'.join(value.replace("\\", "\\\\").replace('"', '\\"') for value in values)
    return f'{{"{quoted}"}}' if quoted else "{}"
