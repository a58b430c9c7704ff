"""A pool of connections that see our schema, work in UTC and return named rows."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import psycopg
from psycopg.rows import namedtuple_row
from psycopg_pool import ConnectionPool

Connection = psycopg.Connection[Any]

# The guards rely on READ COMMITTED, whatever default the application gave a shared database.
# JIT compilation costs more than it saves on queries as short as ours.
_SESSION = """
    SET search_path = onerater; SET timezone = 'UTC'; SET jit = off;
    SET default_transaction_isolation = 'read committed'
"""


def _configure(connection: Connection) -> None:
    connection.execute(_SESSION)


class Database:
    def __init__(self, url: str, *, connections_max: int = 20) -> None:
        self.url = url
        self._pool: ConnectionPool[Connection] = ConnectionPool(
            url,
            min_size=1,
            max_size=connections_max,
            kwargs={"autocommit": True, "row_factory": namedtuple_row},
            configure=_configure,
            open=True,
        )

    def connection(self) -> AbstractContextManager[Connection]:
        """An autocommit connection; group writes with `connection.transaction()`."""
        return self._pool.connection()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.connection() as connection, connection.transaction():
            yield connection

    def close(self) -> None:
        self._pool.close()
