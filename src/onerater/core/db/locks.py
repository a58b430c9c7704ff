"""Every advisory lock. The application may share the database, so the numbers are unlikely ones.

A number never changes: during an upgrade, processes of two releases must exclude each other.
"""

from enum import IntEnum

from onerater.core.db.pool import Connection

MIGRATION = int.from_bytes(b"onerater")

# The first key of every `Lock`.
SINGLE_LOCKS = 1869505906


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
    STORED_FIGURE = 1869505960
    TALLY = 1869505970


def lock_until_commit(connection: Connection, lock: Lock) -> None:
    connection.execute(f"SELECT pg_advisory_xact_lock({SINGLE_LOCKS}, {lock:d})")
