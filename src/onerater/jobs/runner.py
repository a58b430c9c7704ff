"""The one runner of jobs: it takes the job's turn, runs it, and logs a failure.

A job finds what is owed by query, so it may be skipped, repeated or killed at any point.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from typing import Literal, NamedTuple

from onerater.core.clock import Clock
from onerater.core.db.failures import SERVER_FAILURES, diagnosis
from onerater.core.db.leases import lease
from onerater.core.db.locks import LockFamily, is_locked
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.transactions import require_own_commits
from onerater.errors import OneraterError
from onerater.jobs.store.job_runs import note_failure, note_start, note_success
from onerater.pauses.current import current_pauses

Outcome = Literal["done", "failed", "could not run"]

_log = logging.getLogger("onerater.worker")


class Job(NamedTuple):
    name: str
    run: Callable[[Engine], object]
    # Zero for a job that runs only when somebody asks, and so is never overdue.
    every_seconds: int = 0
    # False lets several workers run it at once. One worker never runs a job twice at once.
    is_exclusive: bool = True
    # It acts on customers or follows Stripe, so it waits while billing is paused.
    needs_whole_books: bool = False
    # The longest that a healthy run takes.
    minutes_max: int = 3

    @property
    def patience(self) -> timedelta:
        """How long after its last success it is overdue."""
        return timedelta(seconds=2 * self.every_seconds, minutes=self.minutes_max)


def run_job(engine: Engine, job: Job, clock: Clock | None = None) -> Outcome:
    """Runs it once, on `clock`, unless billing is paused or another process has its turn."""
    # A job that has lost its turn may finish: each takes its own locks on what it changes.
    turn = lease(engine.db, LockFamily.JOB, job.name) if job.is_exclusive else nullcontext(True)
    try:
        with turn as is_ours:
            if job.needs_whole_books and _is_paused(engine):
                return "could not run"
            return _run_and_record(engine, job, clock) if is_ours else "done"
    except Exception as error:
        log_failure(f"The job {job.name!r} could not run", error)
        return "could not run"


def start_job(engine: Engine, job: Job, *, wait_seconds: float = 2) -> None:
    """Runs it on a thread, and waits a little, so that quick work is done when this returns."""
    require_own_commits(engine, "A job")
    thread = threading.Thread(target=run_job, args=[engine, job], name=job.name, daemon=True)
    thread.start()
    thread.join(wait_seconds)


def is_running(connection: Connection, job_name: str) -> bool:
    """Tells whether any process has the job's turn, which dies with it."""
    return is_locked(connection, LockFamily.JOB, job_name)


def log_failure(what: str, error: Exception) -> None:
    is_expected = isinstance(error, (OneraterError, *SERVER_FAILURES))
    _log.error("%s: %s", what, diagnosis(error) or error, exc_info=None if is_expected else error)


def _run_and_record(engine: Engine, job: Job, clock: Clock | None) -> Outcome:
    if job.every_seconds:
        with engine.db.connection() as connection:
            note_start(connection, job.name, engine.now(), job.patience)
    try:
        job.run(replace(engine, clock=clock or engine.clock))
    except Exception as error:
        log_failure(f"The job {job.name!r} failed", error)
        with engine.db.connection() as connection:
            note_failure(connection, job.name, type(error).__name__)
        return "failed"
    with engine.db.connection() as connection:
        note_success(connection, job.name, engine.now(), job.patience)
    return "done"


def _is_paused(engine: Engine) -> bool:
    with engine.db.connection() as connection:
        return bool(current_pauses(connection))
