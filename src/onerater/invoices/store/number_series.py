"""The number_series table, and the lock under which documents are numbered and settled."""

from typing import NamedTuple

from onerater.core.db.locks import Lock, lock_until_commit
from onerater.core.db.pool import Connection, is_rehearsal
from onerater.core.db.rows import fetch_all, fetch_column, fetch_one
from onerater.documents.model import DocumentKind


class Series(NamedTuple):
    id: int
    kind: DocumentKind
    prefix: str
    digits: int
    first: int
    next: int
    is_current: bool

    def number(self, sequence: int) -> str:
        return f"{self.prefix}{sequence:0{self.digits}}"


_COLUMNS = ", ".join(Series._fields)


def lock_series(connection: Connection) -> None:
    """Locks every series until commit. With one lock, no two issuers can cross each other."""
    if not is_rehearsal(connection):
        lock_until_commit(connection, Lock.NUMBER_SERIES)


def load_series(connection: Connection) -> list[Series]:
    return fetch_all(connection, Series, f"SELECT {_COLUMNS} FROM number_series ORDER BY id")


def advance_series(connection: Connection, kind: DocumentKind, count: int) -> Series:
    """Moves the current series on by `count` numbers, and returns it as it then stands."""
    query = (
        "UPDATE number_series SET next = next + %s WHERE kind = %s AND is_current"
        f" RETURNING {_COLUMNS}"
    )
    return fetch_one(connection, Series, query, [count, kind])


def replace_series(
    connection: Connection, kind: DocumentKind, prefix: str, digits: int, first: int
) -> None:
    """Ends the current series of that kind, and begins this one."""
    connection.execute("UPDATE number_series SET is_current = false WHERE kind = %s", [kind])
    connection.execute(
        "INSERT INTO number_series (kind, prefix, digits, first, next) VALUES (%s, %s, %s, %s, %s)",
        [kind, prefix, digits, first, first],
    )


def draw_preview_numbers(connection: Connection, count: int) -> list[int]:
    """Draws from a sequence of their own, which needs no lock."""
    query = "SELECT nextval('preview_numbers') FROM generate_series(1, %s)"
    return fetch_column(connection, int, query, [count])
