"""Runs each job at its interval, in a thread of its own, so that a slow one delays no other.

Intervals are counted in real seconds, so setting a clock neither delays a job nor repeats it.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

from onerater.core.clock import DatabaseClock, steady_seconds
from onerater.core.db.connect import open_database
from onerater.core.engine import Engine
from onerater.jobs.runner import Job, Outcome, log_failure, run_job
from onerater.jobs.store.job_runs import has_started_within
from onerater.pauses.leaps import WatchedClock
from onerater.worker.schedule import JOBS

_GRACE_SECONDS = 20
# For a job that was paused or could not reach the database, whatever its interval.
_RETRY_SECONDS = 5
# For a job that failed. It doubles with each failure in a row, up to the job's interval.
_FIRST_BACKOFF_SECONDS = 60
_POLL_SECONDS = 0.1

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
            log_failure(f"The job {job.name!r} could not run", error)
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
    if not job.is_exclusive:
        return False
    with engine.db.connection() as connection:
        return has_started_within(connection, job.name, timedelta(seconds=job.every_seconds / 2))
