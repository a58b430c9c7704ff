"""Applies the numbered SQL files in `migrations`, each once, inside the schema `onerater`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict

from onerater.core.db.extensions import provide_extensions
from onerater.core.db.locks import MIGRATION
from onerater.core.db.pool import Connection
from onerater.core.db.poolers import refuse_shared_sessions
from onerater.core.db.rows import fetch_column, find_value
from onerater.errors import InvalidInputError, UnavailableError

MIGRATIONS = Path(__file__).with_name("migrations")
POSTGRES_MAJOR_MIN = 15
CREATE_DATABASE = "CREATE DATABASE billing ENCODING 'UTF8' TEMPLATE template0"

_CONNECT_TIMEOUT_SECONDS = 5
# Whoever waited for the lock must then see what the one before committed.
_SCHEMA_CHANGE = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; SET LOCAL search_path = onerater;
    SET LOCAL timezone = 'UTC'; SET LOCAL datestyle = 'ISO, YMD';
    SET LOCAL intervalstyle = postgres; SET LOCAL standard_conforming_strings = on
"""

_urls_with_own_sessions: set[str] = set()


def migrate(url: str) -> list[str]:
    """Brings the schema up to date and returns the names of the migrations applied."""
    with connect_directly(url) as connection:
        return apply_pending(connection)


def pending(connection: Connection) -> list[str]:
    """Returns the migrations still to apply. Refuses a schema that is newer than this code."""
    known = sorted(path.stem for path in MIGRATIONS.glob("[0-9]*.sql"))
    applied = _applied(connection)
    if unknown := sorted(applied.difference(known)):
        raise UnavailableError(
            f"The database schema is newer than this version (it has {', '.join(unknown)}): "
            "upgrade onerater."
        )
    return [name for name in known if name not in applied]


def is_empty(connection: Connection) -> bool:
    return not _applied(connection)


def apply_pending(connection: Connection) -> list[str]:
    """Applies the pending migrations in one transaction, so a failure changes nothing."""
    with changing_schema(connection):
        return run_pending(connection)


@contextmanager
def changing_schema(connection: Connection) -> Iterator[None]:
    """Opens a transaction during which nobody else creates, migrates or restores the books."""
    try:
        with connection.transaction():
            connection.execute(_SCHEMA_CHANGE)
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [MIGRATION])
            yield
    except psycopg.errors.InsufficientPrivilege as error:
        raise _lacks_privilege(connection, error) from None


def run_pending(connection: Connection) -> list[str]:
    """Runs the pending migrations. Call it within `changing_schema`."""
    names = pending(connection)
    if is_empty(connection):
        prepare_schema(connection)
        connection.execute(
            "CREATE TABLE IF NOT EXISTS migrations"
            " (name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"
        )
    else:
        provide_extensions(connection)
    for name in names:
        connection.execute((MIGRATIONS / f"{name}.sql").read_bytes())
        connection.execute("INSERT INTO onerater.migrations (name) VALUES (%s)", [name])
    return names


def prepare_schema(connection: Connection) -> None:
    """Makes the empty schema and the extensions, in a database that can store any text."""
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise UnavailableError(
            f"This database's encoding is {encoding}, which cannot store every customer's name. "
            f"Use one made with: {CREATE_DATABASE}"
        )
    # IF NOT EXISTS would ask for CREATE on the database even when the schema was made for us.
    if not find_value(connection, int, "SELECT 1 FROM pg_namespace WHERE nspname = 'onerater'"):
        connection.execute("CREATE SCHEMA onerater")
    provide_extensions(connection)


def connect_directly(url: str) -> Connection:
    """Opens one autocommit connection outside the pool.

    No error repeats the URL or its password.
    """
    connection = _connect(url)
    # Once for each process, as it takes a second connection from a pool that may be small.
    if url not in _urls_with_own_sessions:
        try:
            refuse_shared_sessions(connection, lambda: _connect(url))
        except BaseException:
            connection.close()
            raise
        _urls_with_own_sessions.add(url)
    return connection


def _connect(url: str) -> Connection:
    try:
        parameters = conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        parameters = None
    if parameters is None or _password_spilled(parameters):
        raise InvalidInputError(
            "ONERATER_DATABASE_URL is not a PostgreSQL URL: write it as "
            "postgresql://user:password@host:5432/database, with the password percent-encoded."
        )
    timeout = parameters.get("connect_timeout", _CONNECT_TIMEOUT_SECONDS)
    try:
        connection = psycopg.connect(
            url, autocommit=True, connect_timeout=timeout, client_encoding="UTF8"
        )
    except psycopg.OperationalError as error:
        cause = str(error).partition("\n")[0]
        raise UnavailableError(
            f"Cannot connect to PostgreSQL ({cause}). "
            "Check that it is running and that ONERATER_DATABASE_URL is right."
        ) from None
    major = connection.info.server_version // 10_000
    if major < POSTGRES_MAJOR_MIN:
        connection.close()
        raise UnavailableError(f"This is PostgreSQL {major}; use {POSTGRES_MAJOR_MIN} or later.")
    return connection


def _password_spilled(parameters: Mapping[str, object]) -> bool:
    """Says whether the URL's password was misread.

    A bare @ or / moves part of a password into fields that connection errors quote.
    """
    host, database = str(parameters.get("host", "")), str(parameters.get("dbname", ""))
    return ("@" in host and not host.startswith("/")) or "@" in database


def _applied(connection: Connection) -> set[str]:
    # Unlike to_regclass(), a query is not answered from a cache that predates the lock.
    query = "SELECT 1 FROM pg_tables WHERE schemaname = 'onerater' AND tablename = 'migrations'"
    if not find_value(connection, int, query):
        return set()
    try:
        return set(fetch_column(connection, str, "SELECT name FROM onerater.migrations"))
    except psycopg.errors.InsufficientPrivilege as error:
        raise _lacks_privilege(connection, error) from None


def _lacks_privilege(connection: Connection, error: psycopg.Error) -> UnavailableError:
    return UnavailableError(
        f"PostgreSQL refused the role {connection.info.user} ({error.diag.message_primary}). "
        "Connect as the owner of the schema onerater; to create it, the role needs "
        f"GRANT CREATE ON DATABASE {connection.info.dbname}, and USAGE on the schemas that have "
        "the extensions btree_gist and pg_trgm."
    )
