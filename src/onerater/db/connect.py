"""From settings to an open database whose schema matches this code."""

from onerater.db import embedded
from onerater.db.migrate import apply_pending, connect_directly, is_empty, pending
from onerater.db.pool import Database
from onerater.errors import UnavailableError
from onerater.settings import Settings


def database_url(settings: Settings) -> str:
    """The configured URL, or else that of the embedded server, which is started if need be."""
    return settings.database_url or embedded.start(settings.home)


def open_database(settings: Settings) -> Database:
    url = database_url(settings)
    # The pool would retry in the background; a direct connection fails at once, with the cause.
    with connect_directly(url) as connection:
        # Asked first, so that a first migration committing in between never looks like an upgrade.
        may_migrate = settings.database_url is None or is_empty(connection)
        if missing := pending(connection):
            if not may_migrate:
                raise UnavailableError(
                    f"The database schema is behind this version (it lacks {', '.join(missing)}): "
                    "take a backup, then run onerater migrate."
                )
            apply_pending(connection)
    return Database(url, connect=lambda: connect_directly(database_url(settings)))
