import os
from contextlib import ExitStack

import psycopg
import pytest

from tests.hosting.servers import PGBOUNCER, Provider, execute

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (PGBOUNCER or os.environ.get("CI")), reason="PgBouncer is absent"),
]


@pytest.fixture(scope="module")
def server():
    with Provider() as provider:
        server = provider.create().start()
        execute(server.url(), "CREATE TABLE customers AS SELECT 'theirs' AS whose")
        yield server


@pytest.mark.parametrize(
    ("options", "idle"),
    [
        ("pool_mode=transaction pool_size=1", 1),
        ("pool_mode=transaction", 1),
        ("pool_mode=transaction", 4),
        ("pool_mode=statement", 0),
    ],
)
def test_a_pooler_that_shares_sessions_is_refused_untouched(
    provider, server, machine, tmp_path, options, idle
):
    machine.url = provider.pgbouncer(server, options)

    def sessions():
        """Of as many of the pooler's server connections as are idle."""
        query = "SELECT (SELECT whose FROM customers), array_agg(name || setting ORDER BY name)"
        with ExitStack() as opened:
            return [
                opened.enter_context(psycopg.connect(machine.url))
                .execute(f"{query} FROM pg_settings")
                .fetchone()
                for _ in range(idle)
            ]

    before = sessions()
    for command in (["keys", "create", "shop"], ["migrate"], ["audit"], ["backup", tmp_path]):
        assert "pool_mode=session" in machine.run(*command, code=2).err
    check = machine.doctor()["database"]
    assert check["status"] == "failure" and "pool_mode=session" in check["detail"]
    assert sessions() == before


def test_session_mode_works_and_hands_the_application_a_clean_session(
    provider, server, machine, tmp_path
):
    machine.url = provider.pgbouncer(server, "pool_mode=session")
    machine.bill_april()
    machine.bill_may()
    for command in (["audit"], ["backup", tmp_path]):
        machine.run(*command)
    assert machine.doctor()["database"]["status"] == "ok"
    assert execute(machine.url, "SELECT whose FROM customers") == [("theirs",)]
