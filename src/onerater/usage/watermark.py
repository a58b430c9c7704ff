"""The line between the events that a rating sees and those it leaves for the next."""

import time
from contextlib import nullcontext
from typing import NamedTuple

import psycopg
from psycopg.pq import TransactionStatus

from onerater.core.db.pool import Connection, is_rehearsal
from onerater.core.db.rows import fetch_all, fetch_value
from onerater.core.db.stalls import WRITERS, end_stalled_transactions
from onerater.errors import UnavailableError

_WAIT_SECONDS_MAX = 60
_POLL_SECONDS = 0.2


class _Writer(NamedTuple):
    pid: int
    virtualtransaction: str


def read_watermark(connection: Connection) -> int:
    """Returns a seq at or below which every event of others has committed or never will.

    It waits for the events in flight, so read it before a transaction wherever that is possible.
    """
    if is_rehearsal(connection):
        return latest_seq(connection)
    is_idle = connection.info.transaction_status == TransactionStatus.IDLE
    try:
        # Without a savepoint, a time-out would spoil the caller's transaction.
        with nullcontext() if is_idle else connection.transaction():
            watermark = fetch_value(connection, int, "SELECT read_watermark()")
    except (psycopg.errors.LockNotAvailable, psycopg.errors.QueryCanceled):
        # In this order: whoever drew one of these seqs is a writer now, or has finished.
        watermark = latest_seq(connection)
        _outwait_present_writers(connection)
    return watermark


def latest_seq(connection: Connection) -> int:
    """Returns the last seq drawn, for previews. It may pass over events still in flight."""
    return fetch_value(connection, int, "SELECT last_value * is_called::integer FROM event_seq")


def _outwait_present_writers(connection: Connection) -> None:
    """Waits for them without a lock, so that later writers do not queue behind a slow one."""
    deadline = time.monotonic() + _WAIT_SECONDS_MAX
    writers = set(fetch_all(connection, _Writer, f"{WRITERS} AND pid <> pg_backend_pid()"))
    while writers := writers.intersection(fetch_all(connection, _Writer, WRITERS)):
        pids = sorted(pid for pid, _ in writers)
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"Database session {pids[0]} has been writing events for over a minute, and usage "
                f"cannot be rated until it ends. To end it: SELECT pg_terminate_backend({pids[0]})"
            )
        end_stalled_transactions(connection, pids)
        time.sleep(_POLL_SECONDS)
