import os
import shutil
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import hypothesis
import pytest

from onerater.core.clock import ManualClock
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from tests.books import Books
from tests.databases import database_maker, migrated_server
from tests.reused_database import ReusedDatabase

pytest_plugins = ["tests.clocks", "tests.frames", "tests.row_types", "tests.stripe_books"]

hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("repeatable")

# No test may reach the developer's own database, Stripe account or mail server.
for variable in [name for name in os.environ if name.startswith("ONERATER_")]:
    del os.environ[variable]


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold the time, as an archive's do, and all workers must collect the same names."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def postgres_url(tmp_path_factory):
    """One server for this process. Crash tests start their own."""
    home = tmp_path_factory.mktemp("server")
    try:
        with migrated_server(home) as url:
            yield url
    finally:
        shutil.rmtree(home)


@pytest.fixture(scope="session")
def create_database(postgres_url):
    """`with create_database() as url`, for fixtures that outlive a test and for Hypothesis."""
    with database_maker(postgres_url) as create:
        yield create


@pytest.fixture(scope="module")
def reused_database(create_database):
    with closing(ReusedDatabase(create_database)) as database:
        yield database


@pytest.fixture
def database_url(reused_database):
    with reused_database.lend() as url:
        yield url


@pytest.fixture
def clock():
    return ManualClock(datetime(2026, 4, 1, tzinfo=UTC))


@pytest.fixture
def engine(reused_database, database_url, clock, tmp_path):
    settings = Settings(database_url=database_url, home=tmp_path / "home")
    return Engine.on(reused_database.pool(settings), settings, clock)


@pytest.fixture
def books(engine):
    return Books(engine)


@pytest.fixture(scope="session")
def samples():
    """Real bank statements and Stripe recordings, which are not ours to redistribute."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the real statements and recordings are absent")
    return folder
