"""The server and the schema, looked at without migrating."""

from collections.abc import Iterator

from onerater.db.migrate import is_empty, pending
from onerater.db.pool import Connection
from onerater.doctor.checks import Check, ok, problem

_DURABILITY = ("fsync", "synchronous_commit", "full_page_writes")
# Beyond this, most pages that an event needs are not in the cache.
_INDEXES_PER_CACHE_MAX = 2.0
_CACHE = """
    SELECT pg_indexes_size(to_regclass('onerater.events')),
           pg_size_bytes(current_setting('shared_buffers'))
"""


def check_server(connection: Connection, *, is_embedded: bool) -> Iterator[Check]:
    rows = connection.execute(
        "SELECT name, setting FROM pg_settings WHERE name = ANY(%s)",
        [[*_DURABILITY, "server_version", "transaction_read_only"]],
    )
    settings = dict(rows.fetchall())
    server = f"PostgreSQL {settings['server_version'].split()[0]}"
    if settings["transaction_read_only"] == "on":
        remedy = "Point ONERATER_DATABASE_URL at the primary, with a role that may write."
        yield problem("database", f"{server} is read-only.", remedy)
    else:
        yield ok("database", f"{server}, embedded." if is_embedded else f"{server}.")
    if off := [name for name in _DURABILITY if settings[name] == "off"]:
        yield problem(
            "durability",
            f"With {' and '.join(off)} off, a crash can forget an invoice that was sent.",
            "Turn that on for the server, and for any database or role that overrides it.",
        )
    else:
        yield ok("durability", f"{', '.join(_DURABILITY)} are on.")


def check_cache(connection: Connection) -> Iterator[Check]:
    [(indexes, cache)] = connection.execute(_CACHE)
    if indexes and indexes > _INDEXES_PER_CACHE_MAX * cache:
        yield problem(
            "cache",
            f"The events' indexes take {indexes >> 20:,} MB and PostgreSQL caches"
            f" {cache >> 20:,} MB, so events come in more slowly than they could.",
            "If that matters, raise shared_buffers to a quarter of the server's memory.",
            fails=False,
        )


def check_schema(connection: Connection, *, is_embedded: bool) -> Iterator[Check]:
    if not (missing := pending(connection)):
        yield ok("migrations", "The schema is up to date.")
    elif is_empty(connection):
        yield problem("migrations", "There is no schema yet.", "onerater migrate", fails=False)
    else:
        detail, remedy = (
            f"The schema lacks {', '.join(missing)}.",
            "Back up, then: onerater migrate",
        )
        yield problem("migrations", detail, remedy, fails=not is_embedded)
