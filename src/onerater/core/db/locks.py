"""Every advisory lock. The application may share the database, so the numbers are unlikely ones.

A number never changes: during an upgrade, processes of two releases must exclude each other.
"""

import zlib
from enum import IntEnum

from onerater.core.db.rows import AnyConnection, fetch_value

MIGRATION = int.from_bytes(b"onerater")

# The first key of every `Lock`.
SINGLE_LOCKS = 1869505906


class Lock(IntEnum):
    """Locks of which there is one."""

    # Taken by the schema's own functions: shared by ingestion, and alone to read a watermark.
    INGESTION = 1
    EVENT_REVISIONS = 2
    NUMBER_SERIES = 3
    EXCHANGE_RATES = 40
    VALUATION = 41
    DERIVED_FINDINGS = 50
    AUDIT_FINDINGS = 51
    SIGN_IN = 60
    OUTBOX_POSITIONS = 70
    # Taken by the schema's own functions: shared to post, and alone to close or reopen the books.
    JOURNAL = 80
    CLOSING = 81


class LockFamily(IntEnum):
    """First keys of locks of which there is one for each thing, which the second key names."""

    STRIPE_EVENT = 1869505910
    STRIPE_CUSTOMER = 1869505911
    MAIL = 1869505930
    IDEMPOTENCY_KEY = 1869505940
    JOB = 1869505941
    TALLY = 1869505970


def lock_until_commit(connection: AnyConnection, lock: Lock) -> None:
    connection.execute(f"SELECT pg_advisory_xact_lock({SINGLE_LOCKS}, {lock:d})")


def try_lock(connection: AnyConnection, family: LockFamily, name: str) -> bool:
    """Takes the named lock if it is free. It lasts until `unlock`, or dies with the connection."""
    return fetch_value(connection, bool, "SELECT pg_try_advisory_lock(%s, %s)", _key(family, name))


def unlock(connection: AnyConnection, family: LockFamily, name: str) -> None:
    connection.execute("SELECT pg_advisory_unlock(%s, %s)", _key(family, name))


def is_locked(connection: AnyConnection, family: LockFamily, name: str) -> bool:
    """Tells whether anybody has the named lock, without taking it."""
    query = """
        SELECT EXISTS (
            SELECT FROM pg_locks WHERE locktype = 'advisory' AND classid = %s AND objid = %s
              AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
    """
    return fetch_value(connection, bool, query, _key(family, name))


def _key(family: LockFamily, name: str) -> list[int]:
    return [family.value, zlib.crc32(name.encode()) >> 1]
