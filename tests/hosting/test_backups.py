import shlex
import stat
import subprocess

import pytest
from psycopg.conninfo import make_conninfo

from onerater.core.db import migrate as migration
from onerater.core.db import programs
from tests.docs.pages import shell_blocks
from tests.hosting.servers import Machine, execute

AWKWARD_NAME = "Müller\t\\.\n\\.\nCOPY 100% 'Söhne'"


@pytest.fixture(scope="module")
def live(create_database, tmp_path_factory):
    """Backed up in April. May is billed too, and is in the list."""
    folder = tmp_path_factory.mktemp("backups")
    with create_database() as url:
        live = Machine(folder / "home", url)
        live.bill_april()
        execute(
            url,
            "CREATE ROLE shop; CREATE ROLE gone; GRANT USAGE ON SCHEMA onerater TO shop, gone;"
            "GRANT INSERT ON onerater.event_inbox TO shop;"
            f"UPDATE onerater.customers SET name = $${AWKWARD_NAME}$$",
        )
        live.backup, live.list = folder / "april.dump", folder / "invoices.json"
        live.run("backup", live.backup)
        execute(url, "DROP OWNED BY gone; DROP ROLE gone")
        live.bill_may()
        live.list.write_text(live.run("invoices", "list", "--json").out)
        yield live


def test_one_command_restores_under_another_role_and_layout(live, machine, empty_url, owner_url):
    execute(
        empty_url,
        'CREATE SCHEMA "Their Own"; GRANT USAGE ON SCHEMA "Their Own" TO PUBLIC;'
        'CREATE EXTENSION pg_trgm SCHEMA "Their Own"',
    )
    machine.url, machine.clock = owner_url, live.clock
    restored = machine.run("restore", "from", live.backup, "--invoices", live.list, "--json").json
    assert (restored["last_number"], restored["events"]) == ("INV-000001", 1)
    assert restored["invoices"]["entered"] == ["INV-000002"]
    assert restored["grants_left_out"] == ["GRANT USAGE ON SCHEMA onerater TO gone;"]
    assert execute(owner_url, "SELECT name FROM onerater.customers") == [(AWKWARD_NAME,)]
    may_record = "SELECT has_table_privilege('shop', 'onerater.event_inbox', 'INSERT')"
    assert execute(owner_url, may_record) == [(True,)]
    assert machine.is_paused()

    for step in ("release", "confirm"):
        machine.run("restore", step)
    assert not machine.is_paused()
    assert machine.run("invoices", "list", "--json").out == live.list.read_text()
    machine.run("audit")
    journal = "SELECT * FROM onerater.journal ORDER BY entry, position"
    assert execute(owner_url, journal) == execute(live.url, journal) != []
    for catalogue in (
        "SELECT tgname FROM pg_trigger WHERE NOT tgisinternal",
        "SELECT indexname FROM pg_indexes WHERE schemaname = 'onerater'",
        "SELECT conname FROM pg_constraint WHERE connamespace = 'onerater'::regnamespace",
    ):
        assert sorted(execute(owner_url, catalogue)) == sorted(execute(live.url, catalogue))


def test_a_dump_of_the_first_release_opens(create_database, machine, owner_url, tmp_path):
    """Its extensions are in our schema. Backing it up does not migrate it."""
    first = tmp_path / "migrations"
    first.mkdir()
    for path in sorted(migration.MIGRATIONS.glob("*.sql"))[:12]:
        (first / path.name).symlink_to(path)
    with create_database("template0") as url:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(migration, "MIGRATIONS", first)
            patch.setattr(migration, "provide_extensions", lambda connection: None)
            migration.migrate(url)
        Machine(machine.home, url).run("backup", tmp_path)
        assert execute(url, "SELECT count(*) FROM onerater.migrations") == [(12,)]
        options = f"-Fc -n onerater -e btree_gist -e pg_trgm -f {tmp_path}/old.dump".split()
        subprocess.run([programs.find(None, None) / "pg_dump", *options, url], check=True)
    machine.url = owner_url
    restored = machine.run("restore", "from", tmp_path / "old.dump", "--json").json
    assert restored["migrated"][0] == "0013_lines"
    assert machine.is_paused()
    assert "extensions" not in machine.doctor()


def test_neither_books_nor_a_backup_are_overwritten(live):
    content = live.backup.read_bytes()
    assert "never overwrites" in live.run("restore", "from", live.backup, code=1).err
    assert "is kept" in live.run("backup", live.backup, code=1).err
    assert live.backup.read_bytes() == content
    assert stat.S_IMODE(live.backup.stat().st_mode) == 0o600
    assert not live.is_paused()


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:5000], lambda data: data[:-300]],
    ids=["empty", "cut early", "cut late"],
)
def test_a_damaged_backup_leaves_nothing(live, machine, empty_url, tmp_path, damage):
    machine.url, damaged = empty_url, tmp_path / "damaged.dump"
    damaged.write_bytes(damage(live.backup.read_bytes()))
    assert "damaged.dump" in machine.run("restore", "from", damaged, code=2).err
    assert execute(empty_url, "SELECT to_regnamespace('onerater')") == [(None,)]


def test_a_backup_that_fails_leaves_no_file(live, tmp_path):
    execute(
        live.url,
        "CREATE ROLE reader LOGIN; GRANT USAGE ON SCHEMA onerater TO reader;"
        "GRANT SELECT ON onerater.migrations TO reader",
    )
    reader = Machine(live.home, make_conninfo(live.url, user="reader", password="hunter2"))
    error = reader.run("backup", tmp_path, code=2).err
    assert "permission denied" in error and "hunter2" not in error
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_manual_s_commands_work(live, machine, empty_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    machine.url, machine.clock = empty_url, live.clock
    for where, block in zip((live, machine), shell_blocks("backups.md")[:2], strict=True):
        for line in block.splitlines():
            command, _, file = line.partition(" > ")
            (tmp_path / (file or "output")).write_text(where.run(*shlex.split(command)[1:]).out)
    assert machine.run("invoices", "list", "--json").out == live.list.read_text()


@pytest.mark.slow
def test_verifying_audits_the_backup_and_reaches_no_other_database(
    live, machine, database_url, tmp_path
):
    machine.clock, machine.url = live.clock, f"host={tmp_path}"
    verified = machine.run("restore", "verify", live.backup, "--json").json
    assert verified["passed"] and verified["audit"]["checked"]["invoices"] == 1

    damaged = Machine(machine.home, database_url)
    damaged.bill_april()
    execute(
        database_url,
        "SET session_replication_role = replica; UPDATE onerater.invoices SET amount_due = 1",
    )
    backup = damaged.run("backup", tmp_path, "--json").json["file"]
    assert "INV-000001" in machine.run("restore", "verify", backup, code=1).out


@pytest.mark.parametrize("line", ["invoices list --json", "audit", "sweep", "backup .", "activity"])
def test_only_a_first_command_starts_books(machine, empty_url, line):
    assert "ONERATER_DATABASE_URL is not set" in machine.run(*line.split(), code=2).err
    assert not machine.home.exists()
    machine.url = empty_url
    ran = machine.run(*line.split(), code=2)
    assert "no books" in ran.err and not ran.out
    assert execute(empty_url, "SELECT to_regnamespace('onerater')") == [(None,)]


def test_a_catalog_s_dry_run_starts_no_books(machine, empty_url, tmp_path):
    file = tmp_path / "catalog.toml"
    machine.run("init", file)
    dry = machine.run("catalog", "apply", file, "--dry-run", "--json")
    assert "no books" in dry.err and not machine.home.exists()
    machine.url = empty_url
    assert "Not applied" in machine.run("catalog", "apply", file, "--dry-run").out
    assert execute(empty_url, "SELECT to_regnamespace('onerater')") == [(None,)]
    applied = machine.run("catalog", "apply", file, "--json").json
    assert (applied.keys(), applied["differences"]) == (dry.json.keys(), dry.json["differences"])
