"""A pool of connections that see our schema, work in UTC and return named rows."""

import select
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from typing import Any
from weakref import WeakSet

import psycopg
from psycopg.rows import namedtuple_row
from psycopg_pool import ConnectionPool, PoolTimeout

from onerater.core.db.rows import fetch_value
from onerater.core.db.stalls import APPLICATION_NAME, end_stalled_transactions
from onerater.errors import UnavailableError

# Its rows are opaque to mypy, so that a query has to name its row type, through `rows.py`.
Connection = psycopg.Connection[tuple[object, ...]]

# The guards rely on READ COMMITTED, whatever default the application gave a shared database.
# The driver reads dates, intervals and numbers only in their usual forms.
# JIT compilation costs more than it saves on queries as short as ours.
# The server lets go of a vanished host's locks within a minute.
SESSION = f"""
    SET search_path = onerater; SET timezone = 'UTC'; SET jit = off;
    SET default_transaction_isolation = 'read committed';
    SET client_encoding = 'UTF8'; SET datestyle = 'ISO, YMD'; SET intervalstyle = postgres;
    SET standard_conforming_strings = on; SET extra_float_digits = 1;
    SET application_name = {APPLICATION_NAME}; SET lock_timeout = '1min';
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3
"""
# And we give up on a vanished server as soon.
_CONNECTION_OPTIONS: dict[str, Any] = {
    "autocommit": True,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}
# A renewal alone runs 80 different statements, and the driver would keep only 100.
_PREPARED_MAX = 300
_WAIT_SECONDS_MAX = 30
_PROBE_AFTER_SECONDS = 1
_TURN_OUTSIDE_SECONDS_MAX = 2
_WATCH_SECONDS = 0.5
_AT_HAND_SECONDS = 0.2

_rehearsing: WeakSet[Connection] = WeakSet()


def _configure(connection: Connection) -> None:
    connection.row_factory = namedtuple_row
    connection.prepared_max = _PREPARED_MAX
    connection.execute(SESSION)


def is_rehearsal(connection: Connection) -> bool:
    """Says whether its writes will be rolled back, so that it must take no lock that all need."""
    return connection in _rehearsing


def has_hung_up(connection: Connection) -> bool:
    """Says whether the server has closed the connection.

    A server says nothing to an idle connection but goodbye, so this needs no round trip.
    """
    if connection.closed:
        return True
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    return bool(poll.poll(0))


class Database(ABC):
    """Lends connections to one database.

    `connect` makes one connection, or says why it cannot. It may restart an embedded server.
    `turns_outside` limits the work that waits on an outside service; without it, none waits.
    """

    def __init__(
        self,
        url: str,
        *,
        connect: Callable[[], Connection] | None = None,
        turns_outside: threading.Semaphore | None = None,
    ) -> None:
        self.url, self._turns_outside = url, turns_outside
        self._connect = connect or (lambda: psycopg.connect(url, autocommit=True))

    @abstractmethod
    def connection(self) -> AbstractContextManager[Connection]:
        """Lends an autocommit connection; group writes with `connection.transaction()`."""

    @abstractmethod
    def close(self) -> None:
        """Closes the connections that it has opened for lending."""

    @contextmanager
    def connection_for_calls_to(self, service: str) -> Iterator[Connection]:
        """Lends a connection to work that waits on an outside service: half of the pool at most."""
        turns = self._turns_outside
        if turns and not turns.acquire(timeout=_TURN_OUTSIDE_SECONDS_MAX):
            raise UnavailableError(f"Too much work is waiting for {service}; try again shortly.")
        try:
            with self.connection() as connection:
                yield connection
        finally:
            if turns:
                turns.release()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.connection() as connection, connection.transaction():
            yield connection

    @contextmanager
    def rehearsal(self) -> Iterator["Database"]:
        """Yields a database whose transactions are savepoints of one that is then rolled back."""
        with self.connection() as connection, connection.transaction(force_rollback=True):
            is_outermost = not is_rehearsal(connection)
            connection.execute("SET LOCAL onerater.rehearsal = on")
            _rehearsing.add(connection)
            try:
                yield OneConnection(self.url, connection, self._turns_outside)
            finally:
                if is_outermost:
                    _rehearsing.discard(connection)
            # What a commit would have checked.
            connection.execute("SET CONSTRAINTS ALL IMMEDIATE")

    def connect_apart(self) -> Connection:
        """Opens a connection outside the pool, for locks that must last. The caller closes it."""
        connection = self._connect()
        _configure(connection)
        return connection

    def time_if_at_hand(self) -> datetime | None:
        """Returns the server's time, if a connection is free to ask for it."""
        return None


class PooledDatabase(Database):
    """Lends from a pool, and ends the stalled transactions that its borrowers wait for."""

    def __init__(
        self,
        url: str,
        *,
        connections_max: int = 20,
        connect: Callable[[], Connection] | None = None,
    ) -> None:
        turns_outside = threading.Semaphore(connections_max // 2 or 1)
        super().__init__(url, connect=connect, turns_outside=turns_outside)
        # With the time at which each was lent.
        self._lent: dict[Connection, float] = {}
        self._pool: ConnectionPool[Connection] = ConnectionPool(
            url,
            min_size=1,
            max_size=connections_max,
            kwargs=_CONNECTION_OPTIONS,
            configure=_configure,
            # Giving up early keeps the pool from backing off for minutes; the next caller retries.
            reconnect_timeout=_PROBE_AFTER_SECONDS,
            open=True,
        )
        threading.Thread(target=self._watch_for_stalls, name="stalls", daemon=True).start()

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        connection = self._borrow()
        self._lent[connection] = time.monotonic()
        try:
            with connection:
                yield connection
        finally:
            del self._lent[connection]
            self._pool.putconn(connection)

    def time_if_at_hand(self) -> datetime | None:
        """Returns the server's time.

        It waits for no busy pool, since the caller may have filled it.
        """
        with suppress(psycopg.OperationalError), self._pool.connection(_AT_HAND_SECONDS) as lent:
            return fetch_value(lent, datetime, "SELECT clock_timestamp()")
        return None

    def close(self) -> None:
        self._pool.close()

    def _watch_for_stalls(self) -> None:
        """Ends stalled sessions that this process waits for.

        Whoever waits frees itself, so this works though the worker is the one that stalled.
        """
        while not self._pool.closed:
            time.sleep(_WATCH_SECONDS)
            if not self._may_be_waiting():
                continue
            # Outside the pool, which those who wait may have filled.
            with (
                suppress(psycopg.Error),
                psycopg.connect(self.url, connect_timeout=5, **_CONNECTION_OPTIONS) as connection,
            ):
                while self._may_be_waiting() and not self._pool.closed:
                    end_stalled_transactions(connection)
                    time.sleep(_WATCH_SECONDS)

    def _may_be_waiting(self) -> bool:
        oldest = min(self._lent.copy().values(), default=None)
        return oldest is not None and time.monotonic() - oldest > _PROBE_AFTER_SECONDS

    def _borrow(self) -> Connection:
        deadline = time.monotonic() + _WAIT_SECONDS_MAX
        while time.monotonic() < deadline:
            try:
                connection = self._pool.getconn(timeout=_PROBE_AFTER_SECONDS)
            except PoolTimeout:
                # A pool with room that gives nothing has lost its server: fail now, with the cause.
                if len(self._lent) < self._pool.max_size:
                    self._connect().close()
                continue
            if not has_hung_up(connection):
                return connection
            connection.close()
            self._pool.putconn(connection)
        raise UnavailableError("Every database connection is busy; try again.")


class OneConnection(Database):
    """Lends the same connection to everyone who asks."""

    def __init__(
        self, url: str, connection: Connection, turns_outside: threading.Semaphore | None = None
    ) -> None:
        super().__init__(url, turns_outside=turns_outside)
        self._connection = connection

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        yield self._connection

    def close(self) -> None:
        """Leaves the connection to whoever lent it."""
