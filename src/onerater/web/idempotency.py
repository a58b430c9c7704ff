"""Idempotency-Key: a write runs at most once, however often it is sent.

The key commits before the work starts. While the work runs, its process holds an advisory lock,
which dies with it; so a key with neither a reply nor a lock was cut short, and never runs again.
"""

import logging
import threading
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psycopg
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from onerater.core.db.pool import Connection, has_hung_up
from onerater.core.engine import Engine
from onerater.errors import InvalidInputError, UnavailableError
from onerater.web.problems import ProblemError

KEY_LENGTH_MAX = 255
KEPT_FOR = timedelta(days=30)
_LOCK_SPACE = 1869505940

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    scope: str
    key: str
    fingerprint: bytes
    # The work itself ignores repeats, so it may run again after it was cut short.
    is_repeatable: bool

    @property
    def lock(self) -> int:
        return zlib.crc32(f"{self.scope} {self.key}".encode()) >> 1


class Replies:
    """All locks share one connection outside the pool, which the work itself may exhaust."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._connection: Connection | None = None
        self._turn = threading.Lock()
        # A session may take its own lock twice, so this process keeps count for itself.
        self._held: set[int] = set()

    async def once(self, attempt: Attempt, work: Callable[[], Awaitable[Response]]) -> Response:
        if not 0 < len(attempt.key) <= KEY_LENGTH_MAX or not attempt.key.isprintable():
            raise InvalidInputError(f"Idempotency-Key must be 1 to {KEY_LENGTH_MAX} characters.")
        if replay := await run_in_threadpool(self._claim, attempt):
            return replay
        response = None
        try:
            response = await work()
            return response
        finally:
            await run_in_threadpool(self._finish, attempt, response)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _claim(self, attempt: Attempt) -> Response | None:
        """The stored reply, or None if the work is now ours to do."""
        with self._turn:
            connection = self._connect()
            if attempt.lock in self._held or not self._try_lock(connection, attempt):
                if row := self._find(connection, attempt):
                    _check_fingerprint(row, attempt)
                detail = "A request with this Idempotency-Key is still running; try again shortly."
                raise ProblemError(409, "in_progress", detail, {"Retry-After": "1"})
            try:
                replay = self._enter(connection, attempt)
            except BaseException:
                self._unlock(connection, attempt)
                raise
            if replay:
                self._unlock(connection, attempt)
            else:
                self._held.add(attempt.lock)
            return replay

    def _enter(self, connection: Connection, attempt: Attempt) -> Response | None:
        row = self._find(connection, attempt)
        if row is None:
            connection.execute(
                "INSERT INTO idempotency_keys (scope, key, fingerprint, created_at)"
                " VALUES (%s, %s, %s, %s)",
                [attempt.scope, attempt.key, attempt.fingerprint, self._engine.now()],
            )
            return None
        _check_fingerprint(row, attempt)
        if row.status is not None:
            return Response(row.body, row.status, {"Idempotent-Replayed": "true"}, row.media_type)
        if attempt.is_repeatable:
            return None
        raise ProblemError(
            409,
            "outcome_unknown",
            "The first request with this Idempotency-Key was cut short, and its outcome is "
            "unknown. Look in /v1/activity; if it had no effect, send it with a new key.",
        )

    def _finish(self, attempt: Attempt, response: Response | None) -> None:
        with self._turn:
            self._held.discard(attempt.lock)
            try:
                connection = self._connect()
                try:
                    # After a 5xx the work may or may not have committed: that is no outcome.
                    if response and response.status_code < 500:
                        self._store(connection, attempt, response)
                finally:
                    self._unlock(connection, attempt)
            except (psycopg.Error, UnavailableError) as error:
                # The caller still gets the true reply; only a retry would be told "unknown".
                _log.warning("Could not keep a reply: %s", error)

    def _connect(self) -> Connection:
        if self._connection is None or has_hung_up(self._connection):
            self.close()
            self._connection = self._engine.db.connect_apart()
        return self._connection

    @staticmethod
    def _store(connection: Connection, attempt: Attempt, response: Response) -> None:
        connection.execute(
            "UPDATE idempotency_keys SET status = %s, media_type = %s, body = %s"
            " WHERE scope = %s AND key = %s",
            [response.status_code, response.media_type, response.body, attempt.scope, attempt.key],
        )

    @staticmethod
    def _find(connection: Connection, attempt: Attempt) -> Any:
        query = "SELECT * FROM idempotency_keys WHERE scope = %s AND key = %s"
        return connection.execute(query, [attempt.scope, attempt.key]).fetchone()

    @staticmethod
    def _try_lock(connection: Connection, attempt: Attempt) -> bool:
        query = "SELECT pg_try_advisory_lock(%s, %s)"
        [(is_ours,)] = connection.execute(query, [_LOCK_SPACE, attempt.lock])
        return bool(is_ours)

    @staticmethod
    def _unlock(connection: Connection, attempt: Attempt) -> None:
        # A lost connection has given up its locks already.
        with suppress(psycopg.OperationalError):
            connection.execute("SELECT pg_advisory_unlock(%s, %s)", [_LOCK_SPACE, attempt.lock])


def forget_old_replies(engine: Engine) -> None:
    with engine.db.connection() as connection:
        query = "DELETE FROM idempotency_keys WHERE created_at < %s"
        connection.execute(query, [engine.now() - KEPT_FOR])


def _check_fingerprint(row: Any, attempt: Attempt) -> None:
    if row.fingerprint != attempt.fingerprint:
        detail = "This Idempotency-Key was used for a different request; use a new key."
        raise ProblemError(422, "idempotency_key_reused", detail)
