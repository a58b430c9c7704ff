"""Runs each job at its interval, in a thread of its own, so that a slow one holds up no other.

Intervals are counted in real seconds, so setting a clock neither delays a job nor repeats it.
"""

import logging
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Literal

import psycopg

from onerater.core.clock import Clock, DatabaseClock, steady_seconds
from onerater.core.db.connect import open_database
from onerater.core.db.failures import SERVER_FAILURES, diagnosis
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import OneraterError
from onerater.jobs.pulse import has_started_within, note_failure, note_start, note_success
from onerater.pauses.current import current_pauses
from onerater.pauses.leaps import WatchedClock
from onerater.worker.jobs import JOBS, Job

_GRACE_SECONDS = 20
# For a job that was paused or could not reach the database, whatever its interval.
_RETRY_SECONDS = 5
# For a job that failed. It doubles with each failure in a row, up to the job's interval.
_FIRST_BACKOFF_SECONDS = 60
_POLL_SECONDS = 0.1
_LOCK_SPACE = 1869505941
# A worker that is suspended or cut off loses its turn at a job after this long.
_TURN_SILENCE_SECONDS_MAX = 20

Outcome = Literal["done", "failed", "could not run"]

_log = logging.getLogger("onerater.worker")


@contextmanager
def working(engine: Engine, jobs: Sequence[Job] = JOBS) -> Iterator[None]:
    """Works in the background until the block ends, then gives running jobs time to finish."""
    # A pool of its own, so that jobs and requests cannot starve each other.
    own, watched = replace(engine, db=open_database(engine.settings), actor="worker"), None
    if isinstance(engine.clock, DatabaseClock):
        own = replace(own, clock=DatabaseClock(own.db))
        watched = WatchedClock(own)
    stopping = threading.Event()
    threads = [
        threading.Thread(
            target=_repeat, args=[own, job, watched, stopping], name=job.name, daemon=True
        )
        for job in jobs
    ]
    _log.info("The worker has started")
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        own.close()


def run_job(engine: Engine, job: Job, clock: Clock | None = None) -> Outcome:
    """Once, on `clock`, unless billing is paused, or it is exclusive and another worker has it."""
    with _turn(engine, job) as is_ours:
        if job.needs_whole_books and _is_paused(engine):
            return "could not run"
        if is_ours:
            note_start(engine, job.name, job.patience)
            try:
                job.run(replace(engine, clock=clock or engine.clock))
            except Exception as error:
                _log_failure(f"The job {job.name!r} failed", error)
                note_failure(engine, job.name, error)
                return "failed"
            note_success(engine, job.name, job.patience)
    return "done"


def _repeat(
    engine: Engine, job: Job, watched: WatchedClock | None, stopping: threading.Event
) -> None:
    outcome: Outcome = "could not run"
    backoff = _FIRST_BACKOFF_SECONDS
    while not stopping.is_set():
        began_at = steady_seconds()
        try:
            if watched:
                watched.watch()
            if outcome != "done" or not _has_another_just_run(engine, job):
                outcome = run_job(engine, job, watched)
        except Exception as error:
            _log_failure(f"The job {job.name!r} could not run", error)
            outcome = "could not run"
        seconds: float = job.every_seconds
        if outcome == "done":
            backoff = _FIRST_BACKOFF_SECONDS
        elif outcome == "failed":
            seconds = min(seconds, steady_seconds() - began_at + backoff)
            backoff = min(2 * backoff, job.every_seconds)
        else:
            seconds = min(seconds, _RETRY_SECONDS)
        # In short naps, since a long one would not count the time that the machine sleeps.
        while abs(steady_seconds() - began_at) < seconds and not stopping.is_set():
            time.sleep(_POLL_SECONDS)


def _has_another_just_run(engine: Engine, job: Job) -> bool:
    half_interval = timedelta(seconds=job.every_seconds / 2)
    return job.is_exclusive and has_started_within(engine, job.name, half_interval)


def _is_paused(engine: Engine) -> bool:
    with engine.db.connection() as connection:
        return bool(current_pauses(connection))


@contextmanager
def _turn(engine: Engine, job: Job) -> Iterator[bool]:
    if not job.is_exclusive:
        yield True
        return
    # Outside the pool, where jobs holding locks could leave no connection to work on.
    with engine.db.connect_apart() as connection:
        connection.execute(f"SET idle_session_timeout = '{_TURN_SILENCE_SECONDS_MAX}s'")
        lock = [_LOCK_SPACE, zlib.crc32(job.name.encode()) >> 1]
        [(is_ours,)] = connection.execute("SELECT pg_try_advisory_lock(%s, %s)", lock)
        is_over = threading.Event()
        keeper = threading.Thread(target=_keep_alive, args=[connection, is_over], daemon=True)
        keeper.start()
        try:
            yield is_ours
        finally:
            is_over.set()
            keeper.join()


def _keep_alive(connection: Connection, is_over: threading.Event) -> None:
    # A job that has lost its turn may finish: each takes its own locks on what it changes.
    with suppress(psycopg.Error):
        while not is_over.wait(_TURN_SILENCE_SECONDS_MAX / 4):
            connection.execute("SELECT")


def _log_failure(what: str, error: Exception) -> None:
    is_expected = isinstance(error, (OneraterError, *SERVER_FAILURES))
    _log.error("%s: %s", what, diagnosis(error) or error, exc_info=None if is_expected else error)
