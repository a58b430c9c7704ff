"""Refuses a pooler that lends one server connection to several clients in turn."""

from collections.abc import Callable
from typing import NamedTuple

import psycopg

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_one
from onerater.errors import UnavailableError

# One round is enough on a quiet pooler. Other clients' traffic can hide the sharing from a round.
_ROUNDS = 10


def refuse_shared_sessions(connection: Connection, connect: Callable[[], Connection]) -> None:
    """Sets, prepares and locks nothing, since whatever it left would reach the application."""
    try:
        # A pooler makes up the process id that it announces.
        if (ours := _backend(connection)) == connection.info.backend_pid:
            return
        with connect() as other:
            if all(_keeps_backend(connection, ours, other) for _ in range(_ROUNDS)):
                return
    except psycopg.errors.ProtocolViolation as error:
        if "statement pooling" not in str(error):
            raise
    raise UnavailableError(
        "ONERATER_DATABASE_URL leads to a pooler in transaction or statement mode, where our "
        "settings and locks would pass to other clients. Use the server's direct address, or a "
        "pool in session mode (PgBouncer: pool_mode=session on a database entry of our own)."
    )


class _Backend(NamedTuple):
    pid: int


def _keeps_backend(connection: Connection, ours: int, other: Connection) -> bool:
    """Says whether our backend stays ours between transactions.

    A pooler that shares backends gives the other client our idle one, or may give us another.
    """
    with other.transaction():
        return _backend(other) != ours and _backend(connection) == ours


def _backend(connection: Connection) -> int:
    query = "SELECT pg_catalog.pg_backend_pid() AS pid"
    return fetch_one(connection, _Backend, query, prepare=False).pid
