"""A quick, private PostgreSQL, and empty databases on it."""

import itertools
import os
from contextlib import contextmanager, suppress

import psutil
import psycopg

from onerater.core.db import embedded
from onerater.core.db.migrate import migrate

TEMPLATE = "migrated"
_database_numbers = itertools.count(1)


def _url_of(postgres_url, database):
    return postgres_url.replace("/postgres?", f"/{database}?", 1)


@contextmanager
def migrated_server(home):
    """It contains a migrated template, and would not survive a power cut."""
    url = embedded.start(home)
    try:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET fsync = off")
            connection.execute("ALTER SYSTEM SET autovacuum = off")
            connection.execute("ALTER SYSTEM SET full_page_writes = off")
            # Dropping a database walks the whole cache, and every test drops one.
            connection.execute("ALTER SYSTEM SET shared_buffers = '256MB'")
            connection.execute("ALTER SYSTEM SET max_wal_size = '2GB'")
            connection.execute(f"CREATE DATABASE {TEMPLATE}")
        embedded.stop(home)
        embedded.start(home)
        migrate(_url_of(url, TEMPLATE))
        yield url
    finally:
        embedded.stop(home)


@contextmanager
def database_maker(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:

        @contextmanager
        def create(template=TEMPLATE):
            name = f"test_{os.getpid()}_{next(_database_numbers)}"
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY")
            try:
                yield _url_of(postgres_url, name)
            finally:
                connection.execute(f"DROP DATABASE {name} WITH (FORCE)")

        yield create


def postgres_processes(home):
    """Those of an embedded server, its parent first."""
    server = psutil.Process(int((home / "postgres" / "postmaster.pid").read_text().split()[0]))
    return [server, *server.children()]


def kill_postgres(home):
    """Frozen first, so that it can neither start a child nor tidy up after one."""
    postgres_processes(home)[0].suspend()
    for process in reversed(postgres_processes(home)):
        with suppress(psutil.NoSuchProcess):
            process.kill()
