"""Reading rows as typed objects.

A row type is a NamedTuple, a dataclass or a Pydantic model, with a field for each column. Tuples
and dataclasses are filled by position, so the columns must be named and ordered as the fields are.
With `prepare=False` a statement is planned anew each time, for the values that it is given.
With `binary=True` the rows travel in binary, which is quicker for many times and numbers.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import cache, partial
from inspect import signature
from itertools import count
from typing import Any, TypeVar

import psycopg
from psycopg.rows import RowFactory, no_result
from pydantic import BaseModel

# Any connection will do, since each read brings its own row type.
AnyConnection = psycopg.Connection[Any]
Row = TypeVar("Row")
Value = TypeVar("Value")
Parameters = Sequence[object] | Mapping[str, object] | None

_ROWS_PER_FETCH = 1_000
_cursor_numbers = count()


def fetch_all(
    connection: AnyConnection,
    row: type[Row],
    query: str,
    parameters: Parameters = None,
    *,
    prepare: bool | None = None,
    binary: bool = False,
) -> list[Row]:
    cursor = connection.cursor(row_factory=_rows_of(row), binary=binary)
    return cursor.execute(query, parameters, prepare=prepare).fetchall()


def fetch_one(
    connection: AnyConnection,
    row: type[Row],
    query: str,
    parameters: Parameters = None,
    *,
    prepare: bool | None = None,
) -> Row:
    """Returns the row of a query that always gives exactly one."""
    [only] = fetch_all(connection, row, query, parameters, prepare=prepare)
    return only


def find_one(
    connection: AnyConnection,
    row: type[Row],
    query: str,
    parameters: Parameters = None,
    *,
    prepare: bool | None = None,
) -> Row | None:
    """Returns the first row, if there is any."""
    cursor = connection.cursor(row_factory=_rows_of(row))
    return cursor.execute(query, parameters, prepare=prepare).fetchone()


def fetch_pairs(
    connection: AnyConnection,
    row: type[Row],
    rest: type[Value],
    query: str,
    parameters: Parameters = None,
) -> list[tuple[Row, Value]]:
    """Returns each row in two parts: its first columns as `row`, and the others as `rest`."""

    def factory(cursor: psycopg.Cursor[Any]) -> Callable[[Sequence[Any]], tuple[Row, Value]]:
        if not (columns := _columns(cursor)):
            return no_result
        kinds: tuple[type, type] = row, rest
        n = _width(kinds[0])
        first, second = _maker(kinds[0], columns[:n]), _maker(kinds[1], columns[n:])
        return lambda values: (first(values[:n]), second(values[n:]))

    return connection.cursor(row_factory=factory).execute(query, parameters).fetchall()


def fetch_column(
    connection: AnyConnection,
    kind: type[Value],
    query: str,
    parameters: Parameters = None,
    *,
    prepare: bool | None = None,
) -> list[Value]:
    """Returns the values of the query's only column."""
    cursor = connection.cursor(row_factory=_values_of(kind))
    return cursor.execute(query, parameters, prepare=prepare).fetchall()


def fetch_value(
    connection: AnyConnection,
    kind: type[Value],
    query: str,
    parameters: Parameters = None,
    *,
    prepare: bool | None = None,
) -> Value:
    """Returns the one value of a query such as `SELECT count(*)` or `SELECT EXISTS`."""
    [only] = fetch_column(connection, kind, query, parameters, prepare=prepare)
    assert only is not None, "a value that may be null is read with find_value"
    return only


def find_value(
    connection: AnyConnection,
    kind: type[Value],
    query: str,
    parameters: Parameters = None,
    *,
    prepare: bool | None = None,
) -> Value | None:
    """Returns the first row's only value, or None if it is null or there is no row."""
    cursor = connection.cursor(row_factory=_values_of(kind))
    return cursor.execute(query, parameters, prepare=prepare).fetchone()


def stream_pages(
    connection: AnyConnection,
    row: type[Row],
    query: str,
    parameters: Parameters = None,
    *,
    size: int = _ROWS_PER_FETCH,
    outlives_transaction: bool = False,
) -> Generator[list[Row]]:
    """Yields rows from a cursor on the server, a page at a time, so that memory stays flat.

    It needs a transaction, unless it outlives them: the server then keeps the whole result.
    """
    with connection.cursor(
        f"stream_{next(_cursor_numbers)}",
        row_factory=_rows_of(row),
        scrollable=False,
        withhold=outlives_transaction,
    ) as cursor:
        cursor.execute(query, parameters)
        while page := cursor.fetchmany(size):
            yield page


def stream(
    connection: AnyConnection, row: type[Row], query: str, parameters: Parameters = None
) -> Iterator[Row]:
    """Yields the rows of `stream_pages` one by one."""
    for page in stream_pages(connection, row, query, parameters):
        yield from page


def stream_ahead(
    connection: AnyConnection, row: type[Row], query: str, parameters: Parameters, *, size: int
) -> Generator[Row]:
    """Yields rows as the server sends them, so that it works on the next while these are used.

    The connection can do nothing else until they are read to the end, or this is closed.
    """
    with connection.cursor(row_factory=_rows_of(row)) as cursor:
        yield from cursor.stream(query, parameters, size=size)


def _rows_of(row: type[Row]) -> RowFactory[Row]:
    def factory(cursor: psycopg.Cursor[Any]) -> Callable[[Sequence[Any]], Row]:
        if not (columns := _columns(cursor)):
            return no_result
        kind: type = row
        return _maker(kind, columns)

    return factory


def _columns(cursor: psycopg.Cursor[Any]) -> tuple[bytes | None, ...]:
    result = cursor.pgresult
    return tuple(map(result.fname, range(result.nfields))) if result else ()


@cache
def _width(row: type) -> int:
    return len(signature(row).parameters)


def _values_of(kind: type[Value]) -> RowFactory[Value]:
    return lambda cursor: _only_value


def _only_value(values: Sequence[Any]) -> Any:
    [only] = values
    return only


@cache
def _maker(row: type, columns: tuple[bytes, ...]) -> Callable[[Sequence[Any]], Any]:
    names = [column.decode() for column in columns]
    if issubclass(row, BaseModel):
        return lambda values: row(**dict(zip(names, values, strict=True)))
    # Fields after the columns keep their defaults.
    fields = list(signature(row).parameters)
    if names != fields[: len(names)]:
        raise TypeError(f"{row.__name__} has the fields {fields}, but its query gives {names}.")
    if issubclass(row, tuple) and names == fields:
        return partial(tuple.__new__, row)
    return lambda values: row(*values)
