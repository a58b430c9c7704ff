import os
import shutil
import time

import pytest

from onerater.core.db import embedded, programs
from onerater.errors import UnavailableError
from tests.hosting.servers import Machine


@pytest.fixture
def machine(machine):
    machine.bill_april()
    yield machine
    embedded.stop(machine.home)


def replace_folder(copy, home):
    shutil.rmtree(home)
    copy.rename(home)


def overwrite_changed_files(copy, home):
    """As rsync does."""
    shutil.rmtree(home / "postgres/pg_wal")
    for source in copy.rglob("*"):
        target = home / source.relative_to(copy)
        if source.is_dir():
            target.mkdir(exist_ok=True)
        elif not target.exists() or target.stat().st_mtime_ns != source.stat().st_mtime_ns:
            shutil.copy2(source, target)
        owner = (home / "postgres").stat()
        if target.stat().st_uid != owner.st_uid:
            os.chown(target, owner.st_uid, owner.st_gid)


@pytest.mark.slow
@pytest.mark.parametrize("put_back", [replace_folder, overwrite_changed_files])
def test_a_copy_that_is_put_back_pauses_billing(machine, tmp_path, put_back):
    embedded.stop(machine.home)
    copy = shutil.copytree(machine.home, tmp_path / "copy")
    machine.bill_may()
    embedded.stop(machine.home)
    put_back(copy, machine.home)
    for _ in "12":
        assert machine.is_paused()
        embedded.stop(machine.home)
    machine.run("restore", "confirm")
    embedded.stop(machine.home)
    machine.home = machine.home.rename(tmp_path / "renamed")
    assert not machine.is_paused()


@pytest.mark.slow
def test_a_process_id_that_passed_to_another_postgresql_is_left_alone(machine, tmp_path):
    """A copy of a running server's folder names that server."""
    sockets = shutil.ignore_patterns(".s.PGSQL.5432")
    copy = Machine(shutil.copytree(machine.home, tmp_path / "copy", ignore=sockets))
    try:
        assert copy.is_paused()
    finally:
        embedded.stop(copy.home)
    assert not machine.is_paused()


@pytest.mark.slow
def test_a_running_process_makes_no_empty_server_where_the_folder_was(machine):
    with machine.books() as books:
        embedded.stop(machine.home)
        shutil.rmtree(machine.home / "postgres")
        with pytest.raises(UnavailableError, match="has gone"):
            books.sweep()
    assert not embedded.exists(machine.home)


@pytest.mark.slow
def test_old_programs_are_noted_and_replaced(machine, provider, monkeypatch):
    installed = programs.find(embedded.major_version(machine.home), None)

    def fetch(major, prefix):
        prefix.parent.chmod(0o755)
        prefix.mkdir()
        (prefix / "bin").symlink_to(installed)
        (prefix / "complete").touch()

    monkeypatch.setattr(programs, "_installed", lambda major, account: None)
    monkeypatch.setattr(programs, "_cache", lambda: provider.folder)
    monkeypatch.setattr(programs, "_fetch", fetch)
    old = programs.find(embedded.major_version(machine.home), None).parent
    os.utime(old / "complete", (0, time.time() - 200 * 86400))
    assert machine.doctor()["embedded server"]["remedy"] == "onerater db update"
    machine.run("db", "update")
    assert programs.find(embedded.major_version(machine.home), None).parent != old
    assert "embedded server" not in machine.doctor()
    assert not machine.is_paused()
