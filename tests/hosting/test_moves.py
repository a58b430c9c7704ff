"""Billing goes on after a move that provably lost nothing, and after no other."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from psycopg.conninfo import make_conninfo

from onerater.pauses.restores import is_restore_unconfirmed
from tests.hosting.servers import Machine, execute

pytestmark = pytest.mark.slow


def moves(machine):
    actions = [row["action"] for row in machine.run("activity", "--json").json]
    return [action for action in actions if "lost nothing" in action]


@pytest.fixture
def pair(provider, machine):
    primary = provider.create().start()
    machine.url = primary.url()
    machine.bill_april()
    return primary, provider.standby_of(primary)


def test_a_running_process_bills_on_after_a_switchover(pair, machine):
    primary, standby = pair
    machine.bill_may()
    both = {
        "host": ",".join([str(primary.data.parent)] * 2),
        "port": f"{primary.port},{standby.port}",
    }
    machine.url = make_conninfo(machine.url, **both, target_session_attrs="read-write")
    with machine.books() as books:
        primary.stop()
        standby.promote()
        with books.engine.db.connect_apart() as connection:
            assert not is_restore_unconfirmed(connection)
        assert books.sweep("2026-06-02").invoices == 1
    assert moves(machine) == ["switchover lost nothing"]
    assert execute(machine.url, "SELECT 1 FROM pg_extension WHERE extname ~ 'walinspect'") == []
    machine.run("audit")


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_an_invoice_that_another_machine_issued_is_not_lost_unnoticed(
    pair, machine, tmp_path, mode
):
    primary, standby = pair
    standby.stop()
    Machine(tmp_path / "other", primary.url()).bill_may()
    primary.stop(mode)
    standby.start().promote()
    machine.url = standby.url()
    assert machine.is_paused()
    assert machine.doctor()["restore"]["status"] == "failure"


def test_a_clean_stop_proves_nothing_if_the_old_server_ran_again(pair, machine):
    primary, standby = pair
    primary.stop()
    standby.stop()
    primary.start()
    machine.bill_may()
    primary.stop()
    standby.start().promote()
    machine.url = standby.url()
    assert machine.is_paused()


def test_the_proof_takes_a_grant_and_a_machine_that_was_lately_in_touch(
    provider, machine, tmp_path
):
    primary = provider.create(18).start()
    machine.url = primary.owner()
    machine.bill_april()
    assert "planned switchover pauses" in machine.doctor()["recovery"]["detail"]
    standby = provider.standby_of(primary)
    assert (
        "read-only" in Machine(machine.home, standby.url()).run("keys", "create", "k", code=2).err
    )
    primary.stop()
    standby.promote()
    machine.url = standby.url("billing")
    assert machine.is_paused()

    execute(
        standby.url(),
        "CREATE EXTENSION pg_walinspect;"
        "GRANT EXECUTE ON FUNCTION pg_get_wal_record_info TO billing",
    )
    assert Machine(tmp_path / "stranger", machine.url).is_paused()
    laptop = Machine(shutil.copytree(machine.home, tmp_path / "laptop"), machine.url)
    [sighting] = (laptop.home / "servers").iterdir()
    yesterday = (datetime.now(UTC) - timedelta(days=1)).isoformat()
    sighting.write_text(json.dumps(json.loads(sighting.read_text()) | {"at": yesterday}))
    assert laptop.is_paused()
    assert not machine.is_paused()


def test_billing_goes_on_after_pg_upgrade(provider, machine):
    old = provider.create(15).start()
    machine.url = old.owner()
    machine.bill_april()
    old.stop()
    machine.url = provider.upgrade(old, 18).start().url("billing")
    machine.bill_may()
    assert moves(machine) == ["upgrade lost nothing"]
    machine.run("audit")


def test_pg_upgrade_does_not_hide_a_failover_that_lost_an_invoice(provider, machine):
    old = provider.create(15).start()
    machine.url = old.url()
    machine.bill_april()
    behind = provider.standby_of(old)
    behind.promote()
    behind.stop()
    machine.bill_may()
    machine.url = provider.upgrade(behind, 18).start().url()
    assert machine.is_paused()


def test_the_books_pass_through_every_version_under_roles_without_privileges(
    provider, machine, tmp_path
):
    backup = None
    for month, major in enumerate((16, 18, 15, 17), start=5):
        machine.url = provider.create(major).start().owner(f"role_{major}")
        if backup:
            machine.run("restore", "from", backup)
            machine.run("restore", "confirm")
        else:
            machine.bill_april()
        with machine.books() as books:
            assert books.sweep(f"2026-0{month}-02").invoices == 1
        machine.run("audit")
        backup = machine.run("backup", tmp_path, "--json").json["file"]
