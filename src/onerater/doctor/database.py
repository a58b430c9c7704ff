"""The server and the schema, looked at without migrating."""

import shutil
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from onerater.core.db import embedded
from onerater.core.db.bulk import temporary_grant
from onerater.core.db.connect import connect_to_books, database_url
from onerater.core.db.continuity import Place, follow_server, wal_reader
from onerater.core.db.extensions import extension_schemas
from onerater.core.db.failures import FULL_DISK
from onerater.core.db.migrate import CREATE_DATABASE, connect_directly, is_empty, pending
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_one, fetch_value, find_value
from onerater.core.settings import Settings
from onerater.doctor.checks import Check, ok, problem
from onerater.errors import UnavailableError

_DURABILITY = ("fsync", "synchronous_commit", "full_page_writes")
# Beyond this, most pages that an event needs are not in the cache.
_INDEXES_PER_CACHE_MAX = 2.0
_FREE_BYTES_MIN = 256 * 2**20
# PostgreSQL has a release of fixes every three months.
_PROGRAMS_AGE_MAX = timedelta(days=100)
_CACHE = """
    SELECT pg_indexes_size(to_regclass('onerater.events')) AS indexes,
           pg_size_bytes(current_setting('shared_buffers')) AS cache
"""


class _Setting(NamedTuple):
    name: str
    setting: str


class _Bytes(NamedTuple):
    indexes: int | None
    cache: int


def check_database(settings: Settings) -> Iterator[Check]:
    is_embedded = settings.database_url is None
    # A server that was named may be checked before it has books. Without a name, as under cron,
    # passing would say that all is well with books that were never looked at.
    connection = (
        connect_to_books(settings) if is_embedded else connect_directly(database_url(settings))
    )
    with connection:
        yield from _check_server(connection, is_embedded=is_embedded)
        yield from _check_cache(connection)
        if is_embedded:
            yield from _check_embedded_server(settings.home)
        schema = _check_schema(connection, is_embedded=is_embedded)
        yield schema
        if schema.status == "ok":
            follow_server(connection, settings.home)
            yield from _check_restores_are_noticed(connection, is_embedded=is_embedded)


def _check_server(connection: Connection, *, is_embedded: bool) -> Iterator[Check]:
    names = [*_DURABILITY, "server_version", "transaction_read_only"]
    query = "SELECT name, setting FROM pg_settings WHERE name = ANY(%s)"
    settings = dict(fetch_all(connection, _Setting, query, [names]))
    server = f"PostgreSQL {settings['server_version'].split()[0]}"
    if settings["transaction_read_only"] == "on":
        remedy = "Point ONERATER_DATABASE_URL at the primary, with a role that may write."
        yield problem("database", f"{server} is read-only.", remedy)
    else:
        yield ok("database", f"{server}, embedded." if is_embedded else f"{server}.")
    yield from _check_sharing(connection)
    # Neon's log is made durable by its storage, so its servers never sync their own disks.
    needed = ("synchronous_commit",) if _is_neon(connection) else _DURABILITY
    if off := [name for name in needed if settings[name] == "off"]:
        yield problem(
            "durability",
            f"With {' and '.join(off)} off, a crash can forget an invoice that was sent.",
            "Turn that on for the server, and for any database or role that overrides it.",
        )
    else:
        yield ok("durability", f"{', '.join(needed)} {'are' if needed[1:] else 'is'} on.")


def _check_restores_are_noticed(connection: Connection, *, is_embedded: bool) -> Iterator[Check]:
    """Says which ways of going back in time this server would hide from us."""
    if is_embedded or connection.info.parameter_status("in_hot_standby") == "on":
        return
    place = fetch_value(connection, str, "SELECT onerater.physical_place()")
    remedy = "Before any worker starts on books that were put back, run: onerater restore begin"
    if _is_neon(connection) or Place.parse(place) is None:
        detail = (
            "This server hides its timeline or never changes it, as Aurora and Neon do, so a "
            "restore by its provider may not be noticed, and invoices would be issued again."
        )
        yield problem("recovery", detail, remedy, fails=False)
        return
    detail = "A restore or a failover is noticed, but not a snapshot of the disk that is put back."
    if connection.info.parameter_status("is_superuser") != "on" and not wal_reader(connection):
        detail += " Even a planned switchover pauses billing; docs/hosting.md says why."
    yield ok("recovery", detail)


def _check_embedded_server(home: Path) -> Iterator[Check]:
    if (free := shutil.disk_usage(home / "postgres").free) < _FREE_BYTES_MIN:
        yield problem("disk", f"The disk that contains {home} has {free >> 20} MB left.", FULL_DISK)
    if (age := embedded.programs_age(home)) and age > _PROGRAMS_AGE_MAX:
        detail = f"Its programs were fetched {age.days} days ago, and lack the fixes made since."
        yield problem("embedded server", detail, "onerater db update", fails=False)


def _check_cache(connection: Connection) -> Iterator[Check]:
    indexes, cache = fetch_one(connection, _Bytes, _CACHE)
    if indexes and indexes > _INDEXES_PER_CACHE_MAX * cache:
        yield problem(
            "cache",
            f"The events' indexes take {indexes >> 20:,} MB and PostgreSQL caches"
            f" {cache >> 20:,} MB, so events come in more slowly than they could.",
            "If that matters, raise shared_buffers to a quarter of the server's memory.",
            fails=False,
        )


def _check_schema(connection: Connection, *, is_embedded: bool) -> Check:
    try:
        missing = pending(connection)
    except UnavailableError as error:
        return problem("migrations", str(error))
    if not missing:
        return ok("migrations", "The schema is up to date.")
    if is_empty(connection):
        return problem("migrations", "There is no schema yet.", "onerater migrate", fails=False)
    detail, remedy = f"The schema lacks {', '.join(missing)}.", "Back up, then: onerater migrate"
    return problem("migrations", detail, remedy, fails=not is_embedded)


def _check_sharing(connection: Connection) -> Iterator[Check]:
    """Checks what an application's own database may lack, and what we may keep from it."""
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        detail = f"The database is in {encoding}, which cannot store every customer's name."
        remedy = f"Use one made with {CREATE_DATABASE}, and restore any books there from a backup."
        yield problem("encoding", detail, remedy)
    may_use_temporary = "SELECT has_database_privilege(current_database(), 'TEMPORARY')"
    if not fetch_value(connection, bool, may_use_temporary):
        detail = "The next run and the report of unbilled usage need temporary tables."
        yield problem("privileges", detail, temporary_grant(connection))
    for name, schema in extension_schemas(connection).items():
        if schema == "onerater":
            detail = f"{name} is in our schema: dropping that would drop whatever depends on it."
            remedy = f"onerater migrate, or as superuser: ALTER EXTENSION {name} SET SCHEMA public"
            yield problem("extensions", detail, remedy, fails=False)


def _is_neon(connection: Connection) -> bool:
    return bool(find_value(connection, str, "SELECT current_setting('neon.timeline_id', true)"))
