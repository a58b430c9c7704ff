"""Keeps the extensions that we need outside our schema, since a database has only one of each.

Inside it, the application could not use them, and dropping it would drop what depends on them.
"""

from contextlib import suppress
from typing import NamedTuple

import psycopg
from psycopg.sql import SQL, Identifier

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_value
from onerater.errors import UnavailableError

EXTENSIONS = ("btree_gist", "pg_trgm")

# The second is for a database whose `public` is missing, closed to us, or has clashing names.
_SCHEMAS = ("public", "extensions")
_OUR_DEPENDANTS = """
    SELECT CASE WHEN k.oid IS NULL THEN format('DROP INDEX %%s', i.indexrelid::regclass)
           ELSE format('ALTER TABLE %%s DROP CONSTRAINT %%I', i.indrelid::regclass, k.conname) END
           AS drop,
           CASE WHEN k.oid IS NULL THEN pg_get_indexdef(i.indexrelid)
           ELSE format('ALTER TABLE %%s ADD CONSTRAINT %%I %%s', i.indrelid::regclass, k.conname,
                       pg_get_constraintdef(k.oid)) END AS create
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    LEFT JOIN pg_constraint k ON k.conindid = i.indexrelid AND k.contype = 'x'
    WHERE c.relnamespace = 'onerater'::regnamespace AND i.indclass::oid[] && ARRAY(
        SELECT objid FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
        WHERE (d.classid, d.refclassid) = ('pg_opclass'::regclass, 'pg_extension'::regclass)
          AND e.extname = %s)
"""


class _Installed(NamedTuple):
    name: str
    schema: str


class _Dependant(NamedTuple):
    """The statements that drop and create an index or constraint which needs an extension."""

    drop: str
    create: str


def extension_schemas(connection: Connection) -> dict[str, str]:
    """Returns the schema of each of our extensions that is installed."""
    query = (
        "SELECT extname AS name, nspname AS schema"
        " FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = ANY(%s)"
    )
    return dict(fetch_all(connection, _Installed, query, [list(EXTENSIONS)]))


def provide_extensions(connection: Connection) -> None:
    """Creates those that are missing, and moves those in our schema out if the role may.

    One that the application has installed stays where it is. Call it in a transaction whose search
    path is our schema.
    """
    installed = extension_schemas(connection)
    for name in EXTENSIONS:
        if name not in installed:
            _create(connection, name)
        elif installed[name] == "onerater":
            _move_out(connection, name)


def _create(connection: Connection, name: str) -> str:
    """Returns its schema."""
    try:
        return _place(connection, "CREATE EXTENSION {} SCHEMA {}", name)
    except (
        psycopg.errors.InsufficientPrivilege,
        psycopg.errors.FeatureNotSupported,
        psycopg.errors.UndefinedFile,
    ) as error:
        raise UnavailableError(
            f"PostgreSQL refused the extension {name} ({error.diag.message_primary}). Have an "
            f"administrator install PostgreSQL's contrib package and run CREATE EXTENSION {name}, "
            f"or GRANT CREATE ON DATABASE {connection.info.dbname} TO {connection.info.user}."
        ) from None


def _move_out(connection: Connection, name: str) -> None:
    with suppress(psycopg.errors.InsufficientPrivilege):
        _place(connection, "ALTER EXTENSION {} SET SCHEMA {}", name)
        return
    # Its functions belong to a superuser, so its owner can only make it anew. PostgreSQL refuses
    # that while the application depends on it, and then the doctor says who must move it.
    left_alone = (
        psycopg.errors.InsufficientPrivilege,
        psycopg.errors.DependentObjectsStillExist,
        UnavailableError,
    )
    with suppress(*left_alone), connection.transaction():
        dependants = fetch_all(connection, _Dependant, _OUR_DEPENDANTS, [name])
        for drop, _ in dependants:
            connection.execute(drop)
        connection.execute(SQL("DROP EXTENSION {}").format(Identifier(name)))
        schema = _create(connection, name)
        connection.execute(SQL("SET LOCAL search_path = onerater, {}").format(Identifier(schema)))
        for _, create in dependants:
            connection.execute(create)
        connection.execute("SET LOCAL search_path = onerater")


def _place(connection: Connection, statement: str, name: str) -> str:
    """Runs the statement for the first schema that will do, and returns that."""
    usual, other = _SCHEMAS
    if _may_use(connection, usual):
        with suppress(psycopg.errors.DuplicateFunction), connection.transaction():
            connection.execute(SQL(statement).format(Identifier(name), Identifier(usual)))
            return usual
    with connection.transaction():
        if _may_use(connection, other) is None:
            connection.execute(f"CREATE SCHEMA {other}; GRANT USAGE ON SCHEMA {other} TO PUBLIC")
        connection.execute(SQL(statement).format(Identifier(name), Identifier(other)))
    return other


def _may_use(connection: Connection, schema: str) -> bool | None:
    """Tells whether the role may use the schema, or None if there is none."""
    query = "SELECT has_schema_privilege(to_regnamespace(%s), 'USAGE')"
    return find_value(connection, bool, query, [schema])
