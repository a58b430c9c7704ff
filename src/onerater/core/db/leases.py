"""Locks for long work, which a process that is suspended or cut off soon loses."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg

from onerater.core.db.locks import LockFamily, try_lock, unlock
from onerater.core.db.pool import Connection, Database

_SILENCE_SECONDS_MAX = 20


@contextmanager
def lease(db: Database, family: LockFamily, name: str) -> Iterator[bool]:
    """Tries the named lock for the length of the block, and tells whether it is ours."""
    # Outside the pool, where leases could leave no connection to work on.
    with db.connect_apart() as connection:
        connection.execute(f"SET idle_session_timeout = '{_SILENCE_SECONDS_MAX}s'")
        if not try_lock(connection, family, name):
            yield False
            return
        is_over = threading.Event()
        keeper = threading.Thread(target=_keep_alive, args=[connection, is_over], daemon=True)
        keeper.start()
        try:
            yield True
        finally:
            is_over.set()
            keeper.join()
            # Closing lets go too, but only some time after the next caller has looked.
            with suppress(psycopg.Error):
                unlock(connection, family, name)


def _keep_alive(connection: Connection, is_over: threading.Event) -> None:
    with suppress(psycopg.Error):
        while not is_over.wait(_SILENCE_SECONDS_MAX / 4):
            connection.execute("SELECT")
