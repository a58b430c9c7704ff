"""A database that was set up for the application, by someone else."""

import pytest
from psycopg.conninfo import make_conninfo

from onerater.core.db import migrate as migration
from onerater.core.db.migrate import migrate
from tests.hosting.servers import execute

SCHEMAS = "SELECT DISTINCT extnamespace::regnamespace::text FROM pg_extension WHERE extname ~ '_'"
THEIR_GUARD = "CREATE TABLE rooms (room int, EXCLUDE USING gist (room WITH =))"
OUR_INDEXES = "SELECT indexname FROM pg_indexes WHERE indexdef ~ 'USING (gist|gin)' ORDER BY 1"


def test_the_application_can_use_the_extensions_and_outlive_our_schema(empty_url, owner_url):
    migrate(owner_url)
    execute(empty_url, f"SET search_path = public; {THEIR_GUARD}; DROP SCHEMA onerater CASCADE")
    assert execute(empty_url, "SELECT similarity('a', 'a')") == [(1.0,)]
    assert execute(empty_url, "SELECT count(*) FROM pg_constraint WHERE contype = 'x'") == [(1,)]


def test_a_closed_public_schema_stays_closed(empty_url, owner_url):
    execute(empty_url, "REVOKE ALL ON SCHEMA public FROM PUBLIC")
    migrate(owner_url)
    assert execute(empty_url, SCHEMAS) == [("extensions",)]


@pytest.fixture
def with_extensions_inside(owner_url, monkeypatch):
    """As the first release left them."""
    with monkeypatch.context() as patch:
        patch.setattr(migration, "provide_extensions", lambda connection: None)
        migrate(owner_url)
    assert execute(owner_url, SCHEMAS) == [("onerater",)]


def test_extensions_are_moved_out_with_every_guard_kept(with_extensions_inside, owner_url, machine):
    machine.url = owner_url
    machine.bill_april()
    indexes = execute(owner_url, OUR_INDEXES)
    machine.run("migrate")
    assert execute(owner_url, SCHEMAS) == [("public",)]
    assert execute(owner_url, OUR_INDEXES) == indexes
    guards = execute(owner_url, "SELECT conname FROM pg_constraint WHERE contype = 'x'")
    assert {("one_rater_at_a_time",), ("seats_are_billed_once",)} <= set(guards)
    machine.bill_may()


def test_an_extension_that_the_application_needs_is_never_dropped(
    with_extensions_inside, empty_url, owner_url, machine
):
    execute(empty_url, f"SET search_path = public; {THEIR_GUARD}")
    indexes = execute(owner_url, OUR_INDEXES)
    machine.url = owner_url
    machine.run("migrate")
    assert "ALTER EXTENSION btree_gist SET SCHEMA" in machine.doctor()["extensions"]["remedy"]
    migrate(empty_url)
    assert execute(owner_url, SCHEMAS) == [("public",)]
    assert execute(owner_url, OUR_INDEXES) == indexes


def test_the_application_s_formats_do_not_reach_us(database_url, machine):
    settings = (
        "datestyle=German,DMY intervalstyle=iso_8601 client_encoding=SQL_ASCII"
        " timezone=Asia/Tokyo standard_conforming_strings=off"
    )
    options = " ".join(f"-c{setting}" for setting in settings.split())
    machine.url = make_conninfo(database_url, options=options)
    machine.bill_april()
    machine.bill_may()
    assert machine.run("invoices", "show", "INV-000002", "--json").json["total"] == "122.57"
    machine.run("audit")
    assert machine.doctor()["migrations"]["status"] == "ok"


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_books_are_not_started_in_an_encoding_that_loses_text(postgres_url, machine, encoding):
    name = encoding.lower()
    execute(
        postgres_url, f"CREATE DATABASE {name} ENCODING {encoding} LOCALE 'C' TEMPLATE template0"
    )
    machine.url = make_conninfo(postgres_url, dbname=name)
    assert "ENCODING 'UTF8'" in machine.run("keys", "create", "shop", code=2).err
    assert machine.doctor()["encoding"]["status"] == "failure"
    assert execute(machine.url, "SELECT to_regnamespace('onerater')") == [(None,)]


def test_a_role_without_temporary_tables_bills_and_is_told_the_grant(empty_url, owner_url, machine):
    [(name,)] = execute(empty_url, "SELECT current_database()")
    execute(empty_url, f"REVOKE TEMPORARY ON DATABASE {name} FROM PUBLIC")
    machine.url = owner_url
    machine.bill_april()
    grant = machine.doctor()["privileges"]["remedy"]
    assert grant in machine.run("reports", "unbilled", code=2).err
    execute(empty_url, grant)
    machine.run("reports", "unbilled")


def test_a_full_disk_is_named(books, cli, api):
    books.sql(
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql"
        " AS $$ BEGIN RAISE disk_full USING MESSAGE = 'could not extend file'; END $$"
    )
    books.sql("CREATE TRIGGER no_room BEFORE INSERT ON customers EXECUTE FUNCTION no_room()")
    assert "disk is full" in cli("customers", "create", "acme", "--name", "Acme", code=2).err
    response = api.post("/v1/customers", json={"id": "acme", "name": "Acme"})
    assert response.status_code == 503 and "disk is full" in response.json()["detail"]


def test_the_doctor_says_where_a_restore_may_go_unnoticed(empty_url, owner_url, machine):
    machine.url = owner_url
    machine.run("migrate")
    assert machine.doctor()["recovery"]["status"] == "ok"

    machine.url = make_conninfo(owner_url, options="-cneon.timeline_id=branch")
    checks = machine.doctor()
    assert (checks["recovery"]["status"], checks["durability"]["status"]) == ("note", "ok")
    assert machine.is_paused()

    machine.url = owner_url
    execute(empty_url, "REVOKE EXECUTE ON FUNCTION pg_current_wal_lsn FROM PUBLIC")
    check = machine.doctor()["recovery"]
    assert check["status"] == "note" and "restore begin" in check["remedy"]
