"""Ends transactions of ours whose process has gone silent while it is in somebody's way.

PostgreSQL's time-outs cannot do this: none before version 17 ends a session that waits for the
rest of a COPY or for its client to read. Ending a transaction rolls it back, and nothing is
acknowledged before it commits. Other programs' sessions are never touched.
"""

import logging
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from psycopg.pq import TransactionStatus

from onerater.core.db.locks import SINGLE_LOCKS, Lock
from onerater.core.db.rows import AnyConnection, fetch_all

APPLICATION_NAME = "onerater"

# A writer of events keeps this shared lock from drawing their seqs until it commits.
WRITERS = f"""
    SELECT pid, virtualtransaction FROM pg_locks
    WHERE locktype = 'advisory'
      AND (classid, objid, objsubid) = ({SINGLE_LOCKS}, {Lock.INGESTION:d}, 2)
      AND mode = 'ShareLock' AND granted
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""

# How long a transaction may be silent, by who waits for it: a sender, a rater, or anyone else.
_BEFORE_SENDER_SECONDS_MAX = 3
_BEFORE_RATER_SECONDS_MAX = 10
_BLOCKER_SECONDS_MAX = 20
# Nobody waits for a locked subscription, because the sweep skips it.
_UNMISSED_SECONDS_MAX = 120

# The locks are read only once some transaction is silent, which is rare.
_END_STALLED = f"""
    WITH silent AS MATERIALIZED (
        SELECT pid, abs(extract(epoch FROM clock_timestamp() - state_change)) AS seconds
        FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = '{APPLICATION_NAME}'
          AND usename = current_user AND xact_start IS NOT NULL AND wait_event_type = 'Client'
    ), writers AS ({WRITERS}), stalled AS MATERIALIZED (
        SELECT pid, seconds FROM silent WHERE CASE
            WHEN seconds < %(sender)s THEN false
            WHEN pid IN (SELECT pid FROM writers)
             AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM writers) THEN true
            WHEN pid = ANY(%(awaited)s::integer[]) THEN seconds >= %(rater)s
            WHEN pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_locks WHERE NOT granted)
            THEN seconds >= %(blocker)s
            ELSE seconds >= %(unmissed)s AND pid IN (
                SELECT pid FROM pg_locks
                WHERE relation = 'onerater.subscriptions'::regclass AND mode <> 'AccessShareLock')
        END)
    SELECT pid, seconds FROM stalled WHERE pg_terminate_backend(pid)
"""

_log = logging.getLogger("onerater.database")


class _Ended(NamedTuple):
    pid: int
    seconds: Decimal


def end_stalled_transactions(connection: AnyConnection, awaited: Sequence[int] = ()) -> None:
    """Ends them. `awaited` are writers that a rater waits for without queueing for a lock."""
    parameters = {
        "awaited": list(awaited),
        "sender": _BEFORE_SENDER_SECONDS_MAX,
        "rater": _BEFORE_RATER_SECONDS_MAX,
        "blocker": _BLOCKER_SECONDS_MAX,
        "unmissed": _UNMISSED_SECONDS_MAX,
    }
    if connection.info.transaction_status != TransactionStatus.IDLE:
        # A transaction would go on seeing the sessions as they were at its first look.
        connection.execute("SELECT pg_stat_clear_snapshot()")
    for pid, seconds in fetch_all(connection, _Ended, _END_STALLED, parameters):
        _log.warning(
            "Rolled back database session %d, which delayed others and was silent for %d seconds",
            pid,
            seconds,
        )
