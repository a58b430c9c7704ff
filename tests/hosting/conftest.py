import pytest
from psycopg.conninfo import make_conninfo

from tests.hosting.servers import Machine, Provider, execute


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "machine")


@pytest.fixture
def empty_url(create_database):
    with create_database("template0") as url:
        yield url


@pytest.fixture
def owner_url(empty_url):
    """Of a role, named after the empty database, that may only create a schema there."""
    [(name,)] = execute(empty_url, "SELECT current_database()")
    execute(empty_url, f"CREATE ROLE {name} LOGIN; GRANT CREATE ON DATABASE {name} TO {name}")
    return make_conninfo(empty_url, user=name)
