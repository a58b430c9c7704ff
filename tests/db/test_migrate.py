import socket
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from onerater.core.db import migrate as migration
from onerater.core.db.connect import open_database
from onerater.core.db.migrate import migrate, pending
from onerater.core.settings import Settings
from onerater.errors import InvalidInputError, UnavailableError

ALL = sorted(path.stem for path in migration.MIGRATIONS.glob("*.sql"))


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """Opening books leaves a note in the home."""
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def empty_url(create_database):
    with create_database("template0") as url:
        yield url


@pytest.fixture
def toy_migrations(tmp_path, monkeypatch):
    monkeypatch.setattr(migration, "MIGRATIONS", tmp_path)
    (tmp_path / "0001_first.sql").write_text("CREATE TABLE first (share text DEFAULT '100%')")
    return tmp_path


def execute(url, query):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query)
        return cursor.fetchall() if cursor.description else None


def open_and_close(url):
    open_database(Settings(database_url=url)).close()


def new_role(url):
    """A role with no privileges, named after the database, and the URL that connects as it."""
    [(name,)] = execute(url, "SELECT current_database()")
    execute(url, f"CREATE ROLE {name} LOGIN")
    return name, url.replace("onerater@", f"{name}@")


def test_processes_starting_together_migrate_once(empty_url):
    url = f"{empty_url}&options=-cdefault_transaction_isolation%3Dserializable"
    with ThreadPoolExecutor(4) as threads:
        applied = sorted(threads.map(migrate, [url] * 4))
    assert ALL
    assert applied == [[], [], [], ALL]


def test_opening_an_empty_database_migrates_it_even_in_a_race(empty_url):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(open_and_close, [empty_url] * 4))
    with psycopg.connect(empty_url) as connection:
        assert pending(connection) == []


def test_an_ordinary_role_can_share_the_database_of_an_application(empty_url):
    role, url = new_role(empty_url)
    execute(empty_url, "CREATE TABLE customers (id int); CREATE TABLE migrations (id int)")
    with pytest.raises(UnavailableError, match="GRANT CREATE ON DATABASE"):
        migrate(url)
    execute(empty_url, f"GRANT CREATE ON DATABASE {role} TO {role}")
    assert migrate(url) == ALL
    schemas = f"SELECT DISTINCT schemaname FROM pg_tables WHERE tableowner = '{role}'"
    assert execute(url, schemas) == [("onerater",)]


def test_a_schema_made_for_us_needs_no_right_to_create_one(empty_url):
    role, url = new_role(empty_url)
    execute(empty_url, f"CREATE SCHEMA onerater AUTHORIZATION {role}")
    with pytest.raises(UnavailableError, match="run CREATE EXTENSION btree_gist"):
        migrate(url)
    execute(empty_url, "CREATE EXTENSION btree_gist; CREATE EXTENSION pg_trgm")
    assert migrate(url) == ALL


def test_a_schema_that_is_behind_is_refused_until_migrated(database_url, toy_migrations):
    (toy_migrations / "0001_first.sql").rename(toy_migrations / "9999_next.sql")
    for name in ALL:
        (toy_migrations / f"{name}.sql").touch()
    with pytest.raises(UnavailableError, match="run onerater migrate"):
        open_and_close(database_url)
    assert migrate(database_url) == ["9999_next"]
    open_and_close(database_url)


@pytest.mark.parametrize("use", [migrate, open_and_close])
def test_a_newer_schema_is_refused(database_url, use):
    execute(database_url, "INSERT INTO onerater.migrations (name) VALUES ('9999_future')")
    with pytest.raises(UnavailableError, match=r"newer.*9999_future"):
        use(database_url)


def test_a_failed_migration_leaves_nothing_behind(empty_url, toy_migrations):
    (toy_migrations / "0002_broken.sql").write_text("SELECT 1 / 0")
    with pytest.raises(psycopg.errors.DivisionByZero):
        migrate(empty_url)
    assert execute(empty_url, "SELECT to_regnamespace('onerater')") == [(None,)]


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{port}/billing", UnavailableError),
        ("postgresql://me:x@hunter2@127.0.0.1:{port}/billing", InvalidInputError),
        ("postgresql://me:hunter2/x@127.0.0.1:{port}/billing", InvalidInputError),
        ("postgresql://me:hunter2%zz@127.0.0.1:{port}/billing", InvalidInputError),
        ("mysql://me:hunter2@127.0.0.1:{port}/billing", InvalidInputError),
    ],
)
def test_a_bad_url_is_reported_without_its_password(url, error):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(error, match="ONERATER_DATABASE_URL") as raised:
            open_and_close(url.format(port=not_listening.getsockname()[1]))
    assert "hunter2" not in str(raised.value)
