"""Figures that are too slow for a page: worked out on a thread, and stored with their time."""

import logging
import threading
import zlib
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Generic, TypeVar

from pydantic import BaseModel

from onerater.core.engine import Engine
from onerater.errors import OneraterError

# The second key is the name's checksum. The lock dies with its holder, so nothing stays "running".
_LOCKS = 1869505960
_KEPT_FOR = timedelta(days=30)

_log = logging.getLogger(__name__)

Content = TypeVar("Content", bound=BaseModel)
Compute = Callable[[Engine], BaseModel]


class Stored(BaseModel, Generic[Content]):
    content: Content | None = None
    started_at: datetime | None = None
    computed_at: datetime | None = None
    finished_at: datetime | None = None
    failure: str | None = None
    is_running: bool = False


def read_stored(engine: Engine, name: str, model: type[Content]) -> Stored[Content]:
    with engine.db.connection() as connection:
        # In this order, work that ends meanwhile is seen with its result.
        [(is_running,)] = connection.execute(
            "SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND classid = %s"
            " AND objid = %s AND database ="
            " (SELECT oid FROM pg_database WHERE datname = current_database()))",
            [_LOCKS, _lock_key(name)],
        )
        row = connection.execute("SELECT * FROM stored_figures WHERE name = %s", [name]).fetchone()
    stored = Stored[model](**(row._asdict() if row else {}))  # type: ignore[valid-type]
    stored.is_running = is_running
    return stored


def start(engine: Engine, name: str, compute: Compute, *, wait_seconds: float = 2) -> None:
    """Waits a little, so that quick work is done by the time its page is shown again."""
    thread = threading.Thread(target=_work_and_log, args=(engine, name, compute), daemon=True)
    thread.start()
    thread.join(wait_seconds)


def discard(engine: Engine, name: str) -> None:
    with engine.db.connection() as connection:
        connection.execute("DELETE FROM stored_figures WHERE name = %s", [name])


def work_out(engine: Engine, name: str, compute: Compute) -> None:
    """Does nothing if some process is at it already."""
    with engine.db.connect_apart() as connection:
        lock = "SELECT pg_try_advisory_lock(%s, %s) AS is_ours"
        [(is_ours,)] = connection.execute(lock, [_LOCKS, _lock_key(name)])
        if not is_ours:
            return
        now = engine.now()
        connection.execute("DELETE FROM stored_figures WHERE started_at < %s", [now - _KEPT_FOR])
        # The failure is written first, so that it stands if the process dies.
        connection.execute(
            "INSERT INTO stored_figures (name, started_at, failure) VALUES (%s, %s, %s)"
            " ON CONFLICT (name) DO UPDATE"
            " SET started_at = excluded.started_at, failure = excluded.failure",
            [name, now, "It stopped before it was done."],
        )
        try:
            content = compute(engine).model_dump_json()
        except OneraterError as error:
            failed = "UPDATE stored_figures SET failure = %s WHERE name = %s"
            connection.execute(failed, [str(error), name])
        else:
            connection.execute(
                "UPDATE stored_figures SET computed_at = %s, finished_at = %s, content = %s,"
                " failure = NULL WHERE name = %s",
                [now, engine.now(), content, name],
            )
        # Closing lets go too, but only some time after the next page has looked.
        connection.execute("SELECT pg_advisory_unlock_all()")


def _work_and_log(engine: Engine, name: str, compute: Compute) -> None:
    try:
        work_out(engine, name, compute)
    except Exception:
        _log.exception("Working out %s failed", name)


def _lock_key(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1
