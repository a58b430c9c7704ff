"""The database as an operation sees it from inside its caller's transaction."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import TracebackType
from typing import NoReturn

from psycopg.pq import TransactionStatus

from onerater.core.db.pool import Connection, OneConnection
from onerater.core.db.rows import fetch_value


class OwnedTransaction(OneConnection):
    """Begins on entering a `with` block, and commits or rolls back on leaving it."""

    def __init__(self, url: str, connection: Connection) -> None:
        super().__init__(url, connection)
        self.is_open = False
        # To be run once it has committed.
        self.afterwards: list[Callable[[], object]] = []
        self._transaction = ExitStack()

    def __enter__(self) -> None:
        self._transaction.enter_context(self._connection.transaction())
        self.is_open = True

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.is_open = False
        if error is None and self._connection.info.transaction_status == TransactionStatus.INERROR:
            # PostgreSQL would answer the commit with a rollback, and raise nothing.
            with self._transaction:
                raise RuntimeError("An operation went on after a statement had failed.")
        self._transaction.__exit__(kind, error, traceback)

    @contextmanager
    def postponed(self) -> Iterator[None]:
        """Ends the transaction, which has only read so far, and begins it anew after the block."""
        if not self.is_open:
            yield
            return
        query = "SELECT pg_current_xact_id_if_assigned() IS NOT NULL"
        if fetch_value(self._connection, bool, query):
            raise RuntimeError("An operation that has written cannot postpone its transaction.")
        self.__exit__(None, None, None)
        try:
            yield
        finally:
            self.__enter__()

    def connection_for_calls_to(self, service: str) -> NoReturn:
        raise RuntimeError(f"An operation that calls {service} cannot be Kind.ATOMIC.")
