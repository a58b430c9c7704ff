import os
import signal
import stat
import subprocess
import sys

import psycopg
import pytest

from onerater.core.db import embedded, programs
from onerater.core.db.connect import open_database
from onerater.core.db.migrate import pending
from onerater.core.settings import Settings
from onerater.errors import UnavailableError

OPEN_ENGINE = """
from onerater.core.engine import Engine
engine = Engine.open()
with engine.db.connection() as connection:
    print(connection.execute("SELECT pg_postmaster_start_time()").fetchone())
engine.close()
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """As awkward as a home gets: private, too long for a socket, and oddly named."""
    parent = tmp_path_factory.mktemp("private")
    parent.chmod(0o700)
    home = parent / f"Büro, 100% {'x' * 110}"
    yield home
    embedded.stop(home)


def ask(home, query):
    with psycopg.connect(embedded.start(home), autocommit=True) as connection:
        cursor = connection.execute(query)
        return cursor.fetchone()[0] if cursor.description else None


def server_process_id(home):
    return int((home / "postgres/postmaster.pid").read_text().split()[0])


def test_processes_starting_together_share_one_migrated_server(tmp_path):
    environment = os.environ | {"ONERATER_HOME": str(tmp_path)}
    (tmp_path / "postgres.new").mkdir()
    (tmp_path / "postgres.new/PG_VERSION").write_text("left by an interrupted first start")
    command = [sys.executable, "-c", OPEN_ENGINE]
    processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in "123"]
    try:
        start_times = {process.communicate()[0] for process in processes}
        assert [process.returncode for process in processes] == [0, 0, 0]
        assert len(start_times) == 1
        database = open_database(Settings(home=tmp_path))
        with database.connection() as connection:
            assert pending(connection) == []
        database.close()
    finally:
        embedded.stop(tmp_path)


def test_the_server_is_durable_private_and_speaks_utf8(home):
    assert ask(home, "SHOW fsync") == "on"
    assert ask(home, "SHOW listen_addresses") == ""
    assert ask(home, "SELECT lower('ÜБ')") == "üб"
    for folder in (home.parent, home, home / "postgres"):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert (home / "postgres").stat().st_uid != 0


def test_committed_rows_survive_kill_9(home):
    ask(home, "CREATE TABLE survivor AS SELECT 42 AS answer")
    killed = server_process_id(home)
    with psycopg.connect(embedded.start(home)) as unfinished:
        unfinished.execute("UPDATE survivor SET answer = 0")
        os.kill(killed, signal.SIGKILL)
        assert ask(home, "SELECT answer FROM survivor") == 42
        unfinished.close()
    assert server_process_id(home) != killed


def test_a_reused_process_id_is_neither_signalled_nor_mistaken_for_the_server(home):
    embedded.start(home)
    record = (home / "postgres/postmaster.pid").read_text().partition("\n")[2]
    assert embedded.stop(home)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (home / "postgres/postmaster.pid").write_text(f"{bystander.pid}\n{record}")
        assert not embedded.stop(home)
        assert ask(home, "SELECT 1") == 1
        assert bystander.poll() is None


def test_data_is_opened_only_by_the_major_version_that_made_it(tmp_path, monkeypatch):
    def refuse(major, account):
        raise UnavailableError(f"would fetch {major}")

    monkeypatch.setattr(programs, "_fetched_folder", refuse)
    (tmp_path / "postgres").mkdir()
    (tmp_path / "postgres/PG_VERSION").write_text("99\n")
    with pytest.raises(UnavailableError, match="would fetch 99"):
        embedded.start(tmp_path)


def test_an_unusable_home_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UnavailableError, match="ONERATER_HOME"):
        embedded.start(tmp_path / "file")
