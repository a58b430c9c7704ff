"""From settings to an open database whose schema matches this code."""

from onerater.core.db import embedded
from onerater.core.db.continuity import follow_server
from onerater.core.db.migrate import apply_pending, connect_directly, is_empty, pending
from onerater.core.db.pool import Connection, Database, PooledDatabase
from onerater.core.settings import Settings
from onerater.errors import NotFoundError, UnavailableError


def database_url(settings: Settings) -> str:
    """Returns the configured URL, or else the embedded server's, and starts that if need be."""
    return settings.database_url or embedded.start(settings.home)


def connect_to_books(settings: Settings) -> Connection:
    """Opens a direct connection to books that exist already, of any version. It creates nothing."""
    if settings.database_url or embedded.exists(settings.home):
        connection = connect_directly(database_url(settings))
        if not is_empty(connection):
            return connection
        connection.close()
    where = (
        "in the database that ONERATER_DATABASE_URL names"
        if settings.database_url
        else f"in {settings.home}, and ONERATER_DATABASE_URL is not set"
    )
    raise NotFoundError(
        f"There are no books {where}. Check ONERATER_DATABASE_URL and ONERATER_HOME, which cron "
        "and sudo do not pass on. To start new books: onerater catalog apply FILE"
    )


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
                    "run onerater backup FILE, then run onerater migrate."
                )
            apply_pending(connection)
        follow_server(connection, settings.home)
    return PooledDatabase(url, connect=lambda: _reconnect(settings))


def _reconnect(settings: Settings) -> Connection:
    """Opens a further connection. A running process meets another server here after a failover."""
    if not (settings.database_url or embedded.exists(settings.home)):
        # Starting it would make an empty server where the folder is about to be put back.
        raise UnavailableError(f"The embedded server's folder has gone from {settings.home}.")
    connection = connect_directly(database_url(settings))
    try:
        follow_server(connection, settings.home)
    except BaseException:
        connection.close()
        raise
    return connection
