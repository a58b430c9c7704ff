"""Loads a backup into a database that has no books, whole or not at all, with billing paused."""

import re
from collections.abc import Iterator
from pathlib import Path

import psycopg
from psycopg.sql import Identifier
from pydantic import BaseModel, Field

from onerater.core.db.connect import database_url
from onerater.core.db.extensions import extension_schemas
from onerater.core.db.failures import SERVER_FAILURES
from onerater.core.db.migrate import changing_schema, connect_directly, prepare_schema, run_pending
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_column, fetch_one
from onerater.core.settings import Settings
from onerater.errors import InvalidInputError, RefusedError
from onerater.pauses.store.clock_watch import restart_watch
from onerater.pauses.store.known_place import forget_place
from onerater.restore.backups.dumps import Dump
from onerater.usage.store.events.arrivals import COUNT_OF_EVENTS

_CHUNK_BYTES = 256 * 1024
_TRIGRAM_CLASS = re.compile(rb'(?:\w+|"(?:[^"]|"")+")\.gin_trgm_ops')


class Loaded(BaseModel):
    customers: int
    subscriptions: int
    events: int
    documents: int = Field(description="Invoices and credit notes, of both issuers.")
    last_number: str | None = Field(description="Of the last document that we issued.")
    migrated: list[str] = Field(description="What an earlier version's backup lacked.")
    grants_left_out: list[str] = Field(description="Their roles are not on this server.")


_CONTENTS = f"""
    SELECT (SELECT count(*) FROM customers) AS customers,
           (SELECT count(*) FROM subscriptions) AS subscriptions,
           ({COUNT_OF_EVENTS}) AS events, (SELECT count(*) FROM invoices) AS documents,
           (SELECT number FROM invoices WHERE series IS NOT NULL ORDER BY id DESC LIMIT 1)
               AS last_number,
           %s::text[] AS migrated, %s::text[] AS grants_left_out
"""


def load_backup(settings: Settings, file: Path) -> Loaded:
    """Loads and migrates a backup. The role that connects comes to own the books."""
    dump = Dump(file)
    with connect_directly(database_url(settings)) as connection, changing_schema(connection):
        _refuse_to_overwrite(connection)
        prepare_schema(connection)
        try:
            left_out = _load(connection, dump)
        except SERVER_FAILURES:
            raise
        except psycopg.DatabaseError as error:
            cause = error.diag.message_primary
            raise InvalidInputError(f"{file} does not load ({cause}); nothing is kept.") from None
        # A dump has no statistics, and migrations and the first sweep plan by them.
        _analyse(connection)
        migrated = run_pending(connection)
        forget_place(connection)
        # An old backup's age is no leap of the clock.
        restart_watch(connection, None)
        return fetch_one(connection, Loaded, _CONTENTS, [migrated, left_out])


def _refuse_to_overwrite(connection: Connection) -> None:
    if _tables(connection):
        raise RefusedError(
            "This database has books already, and a restore never overwrites any. Stop every serve "
            "and worker, and point ONERATER_DATABASE_URL at a database without the schema "
            "onerater, or ONERATER_HOME at a new folder."
        )


def _load(connection: Connection, dump: Dump) -> list[str]:
    """Loads the dump, and returns the grants that could not be made."""
    trigrams = Identifier(extension_schemas(connection)["pg_trgm"], "gin_trgm_ops").as_bytes()
    guards = _TRIGRAM_CLASS.sub(lambda _: trigrams, dump.indexes_and_guards())
    connection.execute("SET LOCAL check_function_bodies = off")
    connection.execute("SELECT set_config('client_encoding', %s, true)", [dump.encoding])
    connection.execute(dump.tables)
    with dump.data() as lines:
        for line in lines:
            if line.startswith(b"COPY "):
                with connection.cursor().copy(line) as copy:
                    for chunk in _rows(lines):
                        copy.write(chunk)
            elif line.startswith(b"SELECT pg_catalog.setval("):
                connection.execute(line)
    connection.execute(guards)
    left_out = [grant for grant in dump.grants() if not _grant(connection, grant)]
    connection.execute("SET LOCAL client_encoding = 'UTF8'; SET LOCAL check_function_bodies = on")
    return [grant.decode(errors="replace") for grant in left_out]


def _rows(lines: Iterator[bytes]) -> Iterator[bytes]:
    """Yields one table's rows, many at a time."""
    chunk = bytearray()
    for line in lines:
        if line == b"\\.\n":
            yield bytes(chunk)
            return
        chunk += line
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()


def _grant(connection: Connection, statement: bytes) -> bool:
    try:
        with connection.transaction():
            connection.execute(statement)
    except (psycopg.errors.UndefinedObject, psycopg.errors.SyntaxError):
        return False
    return True


def _analyse(connection: Connection) -> None:
    connection.execute(f"ANALYZE {', '.join(_tables(connection))}")


def _tables(connection: Connection) -> list[str]:
    return fetch_column(
        connection,
        str,
        "SELECT format('onerater.%I', tablename) FROM pg_tables WHERE schemaname = 'onerater'",
    )
