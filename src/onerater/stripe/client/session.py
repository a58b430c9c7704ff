"""One piece of work with Stripe: a database connection, its locks, and paced calls."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from urllib.parse import quote

import psycopg
from psycopg.pq import TransactionStatus

from onerater.core.clock import SleepingClock
from onerater.core.db.locks import LockFamily
from onerater.core.db.planner import PLAN_AS_USUAL, PLAN_BY_KEY
from onerater.core.db.pool import Connection, OneConnection
from onerater.core.engine import Engine
from onerater.errors import UnavailableError
from onerater.stripe.client.gateway import (
    Json,
    KeyRefusedError,
    NotExecutedError,
    StripeRefusedError,
    call,
    require_key,
)
from onerater.stripe.client.permissions import report_refused_key
from onerater.stripe.client.rate_limit import wait_for_turn

_LOCK_WAIT = "10s"
_PAGE_RETRY_SECONDS = (1, 3)
# The server ends the session of a lock's owner that is silent for longer than any read can take.
_SILENCE_MAX = "5min"


class BusyError(UnavailableError):
    """Another process is doing this work."""


class Session:
    """Makes one piece of work's calls to Stripe, and keeps its connection and locks.

    Paths are templates such as `/v1/invoices/{id}`, which also name the rate limit.
    """

    def __init__(self, engine: Engine, connection: Connection) -> None:
        # Work that has a lock must not wait for a second connection, or a full pool deadlocks.
        self.engine = replace(engine, db=OneConnection(engine.db.url, connection))
        self.connection = connection
        self.calls = 0
        # How often the books have changed, for reporting.
        self.changes = 0
        self._is_by_key = self._has_lock = False

    def now(self) -> datetime:
        return self.engine.now()

    def customer_lock(self, stripe_customer: str) -> AbstractContextManager[None]:
        """Serialises all work on a Stripe customer's subscriptions and invoices."""
        return self.lock(LockFamily.STRIPE_CUSTOMER, stripe_customer, wait=True)

    @contextmanager
    def lock(
        self, kind: LockFamily, name: str, *, wait: bool, by_key: bool = True
    ) -> Iterator[None]:
        """Takes a lock that spans transactions and calls, and dies with the connection."""
        connection, key, was_by_key = self.connection, [kind.value, name], self._is_by_key
        before, after = (PLAN_BY_KEY, PLAN_AS_USUAL) if by_key and not was_by_key else ("", "")
        if not (had_lock := self._has_lock):
            before += f", {_limit_silence(_SILENCE_MAX)}"
            after += f", {_limit_silence(None)}"
        [(was_free, *_)] = connection.execute(
            f"SELECT pg_try_advisory_lock(%s, hashtext(%s)){before}", key
        )
        is_ours = bool(was_free)
        self._is_by_key, self._has_lock = was_by_key or by_key, True
        try:
            if not (is_ours := is_ours or (wait and self._wait_for_lock(key))):
                raise BusyError(f"Another process is working on {name}; try again shortly.")
            yield
        finally:
            self._is_by_key, self._has_lock = was_by_key, had_lock
            try:
                if is_ours:
                    self._unlock(key, after)
                elif after:
                    connection.execute(f"SELECT NULL{after}")
            except psycopg.Error:
                # The lock must not go back into the pool with the connection.
                connection.close()

    def _unlock(self, key: Sequence[object], settings: str) -> None:
        self.connection.execute(f"SELECT pg_advisory_unlock(%s, hashtext(%s)){settings}", key)

    def _wait_for_lock(self, key: Sequence[object]) -> bool:
        try:
            with self.connection.transaction():
                self.connection.execute(f"SET LOCAL lock_timeout = '{_LOCK_WAIT}'")
                self.connection.execute("SELECT pg_advisory_lock(%s, hashtext(%s))", key)
        except psycopg.errors.LockNotAvailable:
            return False
        return True

    def get(self, path: str, id: str = "", /, **parameters: object) -> Json:
        return self.request("get", path, id, parameters)

    def find(self, path: str, id: str) -> Json | None:
        try:
            return self.get(path, id)
        except StripeRefusedError as error:
            if error.status == 404:
                return None
            raise

    def post(self, path: str, id: str = "", /, **parameters: object) -> Json:
        return self.request("post", path, id, parameters)

    def each(self, path: str, id: str = "", /, **parameters: object) -> Iterator[Json]:
        for page in self.pages(path, id, **parameters):
            yield from page

    def pages(self, path: str, id: str = "", /, **parameters: object) -> Iterator[list[Json]]:
        parameters["limit"] = 100
        while True:
            page = self._page(path, id, parameters)
            yield page["data"]
            if not (page["has_more"] and page["data"]):
                return
            parameters["starting_after"] = page["data"][-1]["id"]

    def _page(self, path: str, id: str, parameters: Json) -> Json:
        """Reads a page, retrying later ones: one bad answer should not throw a long list away."""
        for seconds in _PAGE_RETRY_SECONDS if "starting_after" in parameters else ():
            try:
                return self.get(path, id, **parameters)
            except UnavailableError:
                if isinstance(self.engine.clock, SleepingClock):
                    self.engine.clock.sleep(seconds)
        return self.get(path, id, **parameters)

    def request(
        self,
        method: str,
        path: str,
        id: str,
        parameters: Mapping[str, object],
        before_sending: Callable[[], None] = lambda: None,
    ) -> Json:
        """Makes one call. `before_sending` runs after any wait, and so just before the call."""
        if not self.engine.is_preview:
            assert self.connection.info.transaction_status != TransactionStatus.INTRANS
            # A preview books no turn: the row would stay locked against every hand-over.
            wait_for_turn(self.connection, self.engine, f"{method.upper()} {path}")
        elif method != "get" and path != "/v1/invoices/create_preview":
            raise NotExecutedError("A preview sends nothing to Stripe.")
        address = path.format(id=quote(id, safe=""))
        with self._keeping_locks() if self._has_lock and method != "get" else nullcontext():
            before_sending()
            self.calls += 1
            try:
                return call(self.engine.settings, method, address, parameters)
            except KeyRefusedError as error:
                report_refused_key(self.connection, self.now(), method, path, error)
                raise

    @contextmanager
    def _keeping_locks(self) -> Iterator[None]:
        """Keeps the locks for as long as a write takes, since it may go out however late.

        If they have been lost already, this fails before anything is sent.
        """
        self.connection.execute(f"SELECT {_limit_silence(None)}")
        try:
            yield
        finally:
            # Stripe's answer matters more, and the next statement will fail too.
            with suppress(psycopg.Error):
                self.connection.execute(f"SELECT {_limit_silence(_SILENCE_MAX)}")


def _limit_silence(span: str | None) -> str:
    """Returns a column that sets the limit, or puts the server's own back."""
    value = f"'{span}'" if span else "NULL"
    return f"set_config('idle_session_timeout', {value}, false) AS idle_session_timeout"


@contextmanager
def open_session(engine: Engine) -> Iterator[Session]:
    require_key(engine.settings)
    with engine.db.connection_for_calls_to("Stripe") as connection:
        yield Session(engine, connection)
