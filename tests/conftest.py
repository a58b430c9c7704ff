import itertools
import os
import shutil
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import hypothesis
import psycopg
import pytest

from onerater.clock import ManualClock
from onerater.db import embedded
from onerater.db.migrate import migrate
from onerater.engine import Engine
from onerater.settings import Settings
from tests.books import Books

pytest_plugins = ["tests.frames", "tests.stripe_books"]

hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("repeatable")

# No test may reach the developer's own database, Stripe account or mail server.
for variable in [name for name in os.environ if name.startswith("ONERATER_")]:
    del os.environ[variable]

TEMPLATE = "migrated"
_database_numbers = itertools.count(1)


def _url_of(postgres_url, database):
    return postgres_url.replace("/postgres?", f"/{database}?", 1)


@pytest.fixture(scope="session")
def postgres_url(tmp_path_factory):
    """One server for this process, holding a migrated template. Crash tests start their own."""
    home = tmp_path_factory.mktemp("server")
    url = embedded.start(home)
    try:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET fsync = off")
            connection.execute("ALTER SYSTEM SET full_page_writes = off")
            connection.execute("SELECT pg_reload_conf()")
            connection.execute(f"CREATE DATABASE {TEMPLATE}")
        migrate(_url_of(url, TEMPLATE))
        yield url
    finally:
        embedded.stop(home)
        shutil.rmtree(home)


@pytest.fixture(scope="session")
def create_database(postgres_url):
    """`with create_database() as url`, for fixtures that outlive a test and for Hypothesis."""
    with psycopg.connect(postgres_url, autocommit=True) as connection:

        @contextmanager
        def create(template=TEMPLATE):
            name = f"test_{next(_database_numbers)}"
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
            try:
                yield _url_of(postgres_url, name)
            finally:
                connection.execute(f"DROP DATABASE {name} WITH (FORCE)")

        yield create


@pytest.fixture
def database_url(create_database):
    with create_database() as url:
        yield url


@pytest.fixture
def clock():
    return ManualClock(datetime(2026, 4, 1, tzinfo=UTC))


@pytest.fixture
def engine(database_url, clock, tmp_path):
    engine = Engine.open(Settings(database_url=database_url, home=tmp_path / "home"), clock)
    yield engine
    engine.close()


@pytest.fixture
def books(engine):
    return Books(engine)


@pytest.fixture(scope="session")
def samples():
    """Real bank statements and Stripe recordings, which are not ours to redistribute."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("../shared/samples is absent")
    return folder
