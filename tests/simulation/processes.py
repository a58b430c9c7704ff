"""Operations as processes that can be paused, cut off from the database, or killed.

Each runs on a greenlet, and only one runs at a time. Before each statement, and before and after
each commit and each call to Stripe, it asks `on_point` what happens to it. A killed process has its
sockets closed and is never resumed, so no `except` or `finally` of the product's runs.
"""

import os
import re
import select
import socket
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psycopg
from greenlet import getcurrent, greenlet
from psycopg.pq import TransactionStatus
from psycopg.waiting import Wait

from onerater.core.db.pool import Database, _configure, has_hung_up

_WRITE = re.compile(r"\b(?:INSERT INTO|DELETE FROM|UPDATE(?=\s+\w+\s+(?:\w+\s+)?SET\b))\s+(\w+)")
_PATIENCE_SECONDS = 30
_STEPS_MAX = 10_000
_LONG_QUERY = 1000


class Point(NamedTuple):
    # "before statement", or "before" or "after" and then "commit" or "call".
    kind: str
    detail: str = ""


class Process(greenlet):
    def __init__(self, scheduler, name, work):
        super().__init__(parent=scheduler.main)
        self.scheduler, self.name, self.work = scheduler, name, work
        self.connections, self.waiting_on, self.steps = [], None, 0
        self.result = self.error = None
        self.is_killed = self.is_cut_off = False

    def run(self):
        try:
            self.result = self.work()
        except Exception as error:
            self.error = error

    @property
    def succeeded(self):
        return self.dead and self.error is None and not self.is_killed

    def pause(self):
        self.scheduler.main.switch()

    def cut_off(self):
        """Closes its sockets, and waits until PostgreSQL has dropped its locks."""
        self.is_cut_off = True
        for connection in self.connections:
            if not connection.closed:
                with socket.socket(fileno=os.dup(connection.fileno())) as copy, suppress(OSError):
                    copy.shutdown(socket.SHUT_RDWR)
                while self.scheduler.ask("SELECT 1 FROM pg_locks WHERE pid = %s", connection.pid):
                    select.select([], [], [], 0.0005)
        self.scheduler.let_the_woken_finish()

    def kill(self):
        self.cut_off()
        self.is_killed = True
        self.pause()
        raise AssertionError("a killed process was resumed")


def reach(kind, detail=""):
    process = getcurrent()
    if isinstance(process, Process) and not process.is_killed:
        process.steps += 1
        if process.steps > _STEPS_MAX:
            process.error = AssertionError("it never ends")
            process.kill()
        process.scheduler.on_point(process, Point(kind, detail))


class _Cursor(psycopg.Cursor):
    def execute(self, query, *arguments, **options):
        write = _WRITE.search(query) if isinstance(query, str) else None
        if arguments and arguments[0] and len(query) > _LONG_QUERY:
            options["prepare"] = options.get("prepare") is not False
        with self.connection.statement(write and write[1]):
            return super().execute(query, *arguments, **options)

    @contextmanager
    def copy(self, statement, *arguments, **options):
        with (
            self.connection.statement(statement.split()[1]),
            super().copy(statement, *arguments, **options) as copy,
        ):
            yield copy


class _Connection(psycopg.Connection):
    @contextmanager
    def statement(self, written_table):
        if written_table and self._is_idle():
            reach("before commit", written_table)
            yield
            self._after_commit(written_table)
        else:
            self.written += [written_table] * (bool(written_table))
            reach("before statement")
            yield

    @contextmanager
    def transaction(self, *arguments, **options):
        is_outermost, tables = self._is_idle(), None
        if is_outermost:
            self.written = []
        with super().transaction(*arguments, **options) as transaction:
            yield transaction
            if is_outermost and not transaction.force_rollback:
                tables = ", ".join(dict.fromkeys(self.written)) or "nothing"
                reach("before commit", tables)
        if tables:
            self._after_commit(tables)

    def _is_idle(self):
        return self.info.transaction_status == TransactionStatus.IDLE

    def _after_commit(self, tables):
        reach("after commit", tables)
        if has_hung_up(self):
            self.close()
            raise psycopg.OperationalError("the answer to a commit was lost")

    def wait(self, steps, *arguments, **options):
        process = getcurrent()
        if not isinstance(process, Process) or len(process.scheduler.running) < 2:
            return super().wait(steps, *arguments, **options)
        try:
            return super().wait(self._pausing_while_blocked(process, steps), *arguments, **options)
        finally:
            process.scheduler.let_the_woken_finish()

    def _pausing_while_blocked(self, process, steps):
        try:
            wanted = next(steps)
            while True:
                while wanted == Wait.R and process.scheduler.is_blocked(self):
                    process.waiting_on = self
                    process.pause()
                    process.waiting_on = None
                wanted = steps.send((yield wanted))
        except StopIteration as stop:
            return stop.value


class Scheduler(Database):
    """Also the processes' pool, so that it knows whose sockets are whose."""

    def __init__(self, url, choose, on_point):
        # One thread runs them all, so nobody may wait for a turn.
        super().__init__(url, turns_outside=None)
        self.choose, self.on_point = choose, on_point
        self.main, self.running, self.lock_waits = getcurrent(), [], 0
        self._idle, self._opened, self._killed = [], [], []
        self._monitor = psycopg.connect(url, autocommit=True)

    def start(self, name, work):
        self.running.append(process := Process(self, name, work))
        return process

    def run_until_all_end(self, on_end):
        while self.running:
            if not (ready := [p for p in self.running if not self._is_waiting(p)]):
                # A deadlock, which PostgreSQL will break.
                sockets = [process.waiting_on for process in self.running]
                assert select.select(sockets, [], [], _PATIENCE_SECONDS)[0], "a lock is never freed"
                continue
            process = self.choose(ready)
            process.switch()
            self.lock_waits += process.waiting_on is not None
            if process.dead or process.is_killed:
                self.running.remove(process)
                # Were it collected, Python would unwind it.
                self._killed += [process] * process.is_killed
                on_end(process)

    def ask(self, query, *parameters):
        return self._monitor.execute(query, parameters).fetchall()

    def is_blocked(self, connection, patience_seconds=0.015):
        """Waits until the statement has either been answered or come to rest behind a lock."""
        while not select.select([connection], [], [], patience_seconds)[0]:
            if self.ask("SELECT 1 WHERE pg_blocking_pids(%s) <> '{}'", connection.pid):
                return True
            patience_seconds = 0.015
        return False

    def _is_waiting(self, process):
        return process.waiting_on is not None and self.is_blocked(process.waiting_on, 0)

    def let_the_woken_finish(self):
        """A statement that has just got its lock must not race the next one, or no seed replays."""
        for process in self.running:
            self._is_waiting(process)

    @contextmanager
    def connection(self):
        connection = self._idle.pop() if self._idle else self._open()
        lent = getattr(getcurrent(), "connections", [])
        lent.append(connection)
        try:
            yield connection
        finally:
            lent.remove(connection)
            if not has_hung_up(connection):
                self._idle.append(connection)

    def connect_apart(self):
        """A crash closes it like the others."""
        connection = self._open()
        getattr(getcurrent(), "connections", []).append(connection)
        return connection

    def _open(self):
        # Connections here die young, and would spend their lives planning.
        options = "-c plan_cache_mode=force_generic_plan"
        connection = _Connection.connect(self.url, autocommit=True, options=options)
        connection.pid, connection.written = connection.info.backend_pid, []
        _configure(connection)
        connection.cursor_factory, connection.prepared_max = _Cursor, 1000
        self._opened.append(connection)
        return connection

    def close(self):
        """Only now, with the verdict given and every socket closed, are the killed unwound."""
        for connection in (*self._opened, self._monitor):
            connection.close()
        for process in (*self._killed, *self.running):
            process.is_killed = True
            with suppress(Exception):
                process.throw()
