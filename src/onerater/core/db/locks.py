"""Every advisory lock. The application may share the database, so the numbers are unlikely ones.

A number never changes: during an upgrade, processes of two releases must exclude each other.
"""

import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum

import psycopg

from onerater.core.db.pool import Connection, Database
from onerater.core.db.rows import fetch_value

MIGRATION = int.from_bytes(b"onerater")

# The first key of every `Lock`.
SINGLE_LOCKS = 1869505906
_LEASE_SILENCE_SECONDS_MAX = 20


class Lock(IntEnum):
    """Locks of which there is one."""

    # Taken by the schema's own functions: shared by ingestion, and alone to read a watermark.
    INGESTION = 1
    EVENT_REVISIONS = 2
    NUMBER_SERIES = 3
    DERIVED_FINDINGS = 50
    AUDIT_FINDINGS = 51
    SIGN_IN = 60


class LockFamily(IntEnum):
    """First keys of locks of which there is one for each thing, which the second key names."""

    STRIPE_EVENT = 1869505910
    STRIPE_CUSTOMER = 1869505911
    MAIL = 1869505930
    IDEMPOTENCY_KEY = 1869505940
    JOB = 1869505941
    TALLY = 1869505970


def lock_until_commit(connection: Connection, lock: Lock) -> None:
    connection.execute(f"SELECT pg_advisory_xact_lock({SINGLE_LOCKS}, {lock:d})")


def try_lock(connection: Connection, family: LockFamily, name: str) -> bool:
    """Takes the named lock if it is free. It lasts until `unlock`, or dies with the connection."""
    return fetch_value(connection, bool, "SELECT pg_try_advisory_lock(%s, %s)", _key(family, name))


def unlock(connection: Connection, family: LockFamily, name: str) -> None:
    connection.execute("SELECT pg_advisory_unlock(%s, %s)", _key(family, name))


def is_locked(connection: Connection, family: LockFamily, name: str) -> bool:
    """Tells whether anybody has the named lock, without taking it."""
    query = """
        SELECT EXISTS (
            SELECT FROM pg_locks WHERE locktype = 'advisory' AND classid = %s AND objid = %s
              AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
    """
    return fetch_value(connection, bool, query, _key(family, name))


@contextmanager
def lease(db: Database, family: LockFamily, name: str) -> Iterator[bool]:
    """Tries the named lock for long work. A process that is suspended or cut off soon loses it."""
    # Outside the pool, where leases could leave no connection to work on.
    with db.connect_apart() as connection:
        connection.execute(f"SET idle_session_timeout = '{_LEASE_SILENCE_SECONDS_MAX}s'")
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
        while not is_over.wait(_LEASE_SILENCE_SECONDS_MAX / 4):
            connection.execute("SELECT")


def _key(family: LockFamily, name: str) -> list[int]:
    return [family.value, zlib.crc32(name.encode()) >> 1]
