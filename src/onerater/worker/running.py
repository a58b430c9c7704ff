"""Runs the jobs on Procrastinate's schedule, each in a thread of its own.

A Procrastinate job only starts the thread, and is deleted at once. So a slow job holds up no
other, and the only lock is an advisory one, which dies with its worker.
"""

import asyncio
import logging
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import procrastinate
import psycopg

from onerater.db.connect import open_database
from onerater.db.pool import SESSION
from onerater.engine import Engine
from onerater.errors import OneraterError
from onerater.restores import is_restore_unconfirmed
from onerater.worker.jobs import JOBS, Job
from onerater.worker.pulse import note_end, note_start

_GRACE_SECONDS = 20
_RETRY_SECONDS = 2
_POLL_SECONDS = 0.1
_LOCK_SPACE = 1869505941

_log = logging.getLogger("onerater.worker")


@contextmanager
def working(engine: Engine, jobs: Sequence[Job] = JOBS) -> Iterator[None]:
    """Works in the background until the block ends, then gives running jobs time to finish."""
    # A pool of its own, so that jobs and requests cannot starve each other.
    own = replace(engine, db=open_database(engine.settings), actor="worker")
    worker = _Worker(own, [*jobs, Job("prune the queue", _prune_queue, every_seconds=3600)])
    scheduler = threading.Thread(target=lambda: asyncio.run(worker.schedule()), daemon=True)
    scheduler.start()
    try:
        yield
    finally:
        worker.stopping.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        scheduler.join(_GRACE_SECONDS)
        for thread in list(worker.threads.values()):
            thread.join(max(0, deadline - time.monotonic()))
        own.close()


def run_job(engine: Engine, job: Job) -> None:
    """Once, unless it is exclusive and another worker is at it."""
    with _turn(engine, job) as is_ours:
        if not is_ours or (job.needs_whole_books and _is_paused(engine)):
            return
        note_start(engine, job.name)
        try:
            job.run(engine)
        except Exception as error:
            _log_failure(f"The job {job.name!r} failed", error)
            note_end(engine, job.name, error)
        else:
            note_end(engine, job.name, None)


def _is_paused(engine: Engine) -> bool:
    with engine.db.connection() as connection:
        return is_restore_unconfirmed(connection)


@contextmanager
def _turn(engine: Engine, job: Job) -> Iterator[bool]:
    if not job.is_exclusive:
        yield True
        return
    # Outside the pool, where jobs holding locks could leave no connection to work on.
    with engine.db.connect_apart() as connection:
        lock = [_LOCK_SPACE, zlib.crc32(job.name.encode()) >> 1]
        [(is_ours,)] = connection.execute("SELECT pg_try_advisory_lock(%s, %s)", lock)
        yield is_ours


class _Worker:
    def __init__(self, engine: Engine, jobs: Sequence[Job]) -> None:
        self._engine, self._jobs = engine, jobs
        self.stopping = threading.Event()
        self.threads: dict[str, threading.Thread] = {}

    async def schedule(self) -> None:
        """Procrastinate stops when it loses the database, so it is started again."""
        _log.info("The worker has started")
        for job in self._jobs:
            self._start(job)
        while not self.stopping.is_set():
            session = asyncio.create_task(self._run_queue())
            while not (session.done() or self.stopping.is_set()):
                await asyncio.wait([session], timeout=_POLL_SECONDS)
            session.cancel()
            try:
                with suppress(asyncio.CancelledError):
                    await session
            except Exception as error:
                _log_failure("The schedule was interrupted", error)
            await asyncio.to_thread(self.stopping.wait, _RETRY_SECONDS)

    async def _run_queue(self) -> None:
        # Fails at once if the server is away, and brings an embedded one back.
        (await asyncio.to_thread(self._engine.db.connect_apart)).close()
        connector = procrastinate.PsycopgConnector(
            conninfo=self._engine.db.url, min_size=1, max_size=2, timeout=3, configure=_configure
        )
        app = procrastinate.App(connector=connector)
        for job in self._jobs:
            self._register(app, job)
        async with app.open_async():
            await app.run_worker_async(install_signal_handlers=False, delete_jobs="always")

    def _register(self, app: procrastinate.App, job: Job) -> None:
        @app.periodic(cron=cron_for(job.every_seconds))
        @app.task(name=job.name, queueing_lock=job.name)
        async def wake(timestamp: int) -> None:
            self._start(job)

    def _start(self, job: Job) -> None:
        running = self.threads.get(job.name)
        if not (self.stopping.is_set() or (running and running.is_alive())):
            thread = threading.Thread(target=self._run, args=[job], name=job.name, daemon=True)
            thread.start()
            self.threads[job.name] = thread

    def _run(self, job: Job) -> None:
        try:
            run_job(self._engine, job)
        except Exception as error:
            _log_failure(f"The job {job.name!r} could not run", error)


def cron_for(seconds: int) -> str:
    for unit, span, pattern in (
        (1, 60, "* * * * * */{}"),
        (60, 3600, "*/{} * * * *"),
        (3600, 86400, "0 */{} * * *"),
    ):
        if seconds < span and seconds % unit == 0 and span % seconds == 0:
            return pattern.format(seconds // unit)
    assert seconds == 86400, f"{seconds} seconds divide neither a minute, an hour nor a day"
    return "0 0 * * *"


async def _configure(connection: psycopg.AsyncConnection[Any]) -> None:
    await connection.execute(SESSION)
    await connection.commit()


def _prune_queue(engine: Engine) -> None:
    """Removes the wake-ups that killed workers left unfinished."""
    with engine.db.connection() as connection:
        connection.execute(
            "DELETE FROM procrastinate_jobs WHERE status <> 'todo' AND worker_id IS NULL"
        )


def _log_failure(what: str, error: Exception) -> None:
    expected = (
        OneraterError,
        psycopg.OperationalError,
        procrastinate.exceptions.ConnectorException,
    )
    _log.error("%s: %s", what, error, exc_info=None if isinstance(error, expected) else error)
