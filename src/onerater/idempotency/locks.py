"""Marks a key as in use, with a lock that dies with its owner."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from onerater.core.db.locks import LockFamily, try_lock, unlock
from onerater.core.db.pool import Connection, Database, has_hung_up
from onerater.core.engine import RequestKey


@contextmanager
def locking(connection: Connection, key: RequestKey) -> Iterator[bool]:
    """Locks the key on this connection for the block. Gives False if someone else has it."""
    try:
        is_ours = _try_lock(connection, key)
    except BaseException:
        # It may have been granted, and must not go back into the pool with the connection.
        connection.close()
        raise
    try:
        yield is_ours
    finally:
        if is_ours:
            _unlock(connection, key)


class LocksApart:
    """Locks keys on one connection outside the pool, for work that may need all of the pool."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._connection: Connection | None = None
        self._turn = threading.Lock()
        # A session may take its own lock twice, so this process keeps count for itself.
        self._taken: set[RequestKey] = set()

    @contextmanager
    def locking(self, key: RequestKey) -> Iterator[bool]:
        """Locks the key for the block. Gives False if someone else has it."""
        with self._turn:
            if self._connection is None or has_hung_up(self._connection):
                self.close()
                self._connection = self._db.connect_apart()
            connection = self._connection
            if is_ours := key not in self._taken and _try_lock(connection, key):
                self._taken.add(key)
        try:
            yield is_ours
        finally:
            if is_ours:
                with self._turn:
                    self._taken.remove(key)
                    _unlock(connection, key)

    def close(self) -> None:
        if self._connection:
            self._connection.close()


def _try_lock(connection: Connection, key: RequestKey) -> bool:
    return try_lock(connection, LockFamily.IDEMPOTENCY_KEY, " ".join(key))


def _unlock(connection: Connection, key: RequestKey) -> None:
    try:
        unlock(connection, LockFamily.IDEMPOTENCY_KEY, " ".join(key))
    except psycopg.Error:
        connection.close()
