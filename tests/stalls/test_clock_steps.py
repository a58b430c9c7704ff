"""Real processes and a real server, whose clocks disagree, leap and are set back."""

import json
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from onerater.audit.run import audit
from onerater.core.db import embedded
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from tests.books import Books
from tests.frames import eventually, run_command

pytestmark = pytest.mark.slow

DAY = 86_400


@pytest.fixture
def server_clock(stepped_clock):
    return stepped_clock()


@pytest.fixture
def database_url(server_clock, tmp_path):
    try:
        yield server_clock.start_database(tmp_path / "server")
    finally:
        embedded.stop(tmp_path / "server")


@pytest.fixture
def books(database_url, tmp_path):
    """On the database's clock, with one subscription that began yesterday."""
    engine = Engine.open(Settings(database_url=database_url, home=tmp_path / "home"))
    books = Books(engine)
    books.catalog()
    books.subscribe(start=(engine.now() - timedelta(days=1)).isoformat())
    yield books
    engine.close()


@pytest.fixture
def cli(books):
    return partial(run_command, books.engine.settings, None)


def start_worker(books, spawn, clock):
    """On the same machine as the database, so that both clocks step together."""
    worker = spawn("worker", **clock.environment)
    eventually(books.totals)
    return worker


def wait_for_a_job(books, name):
    """Its id in the inbox shows that the worker is still doing its jobs."""
    event = {"id": name, "customer": "acme", "meter": "calls", "time": "2026-01-01"}
    books.sql("INSERT INTO event_inbox (event) VALUES (%s)", [json.dumps(event)])
    eventually(lambda: books.sql("SELECT 1 FROM events WHERE id = %s", [name]))


@pytest.mark.parametrize("seconds", [-120, 400 * DAY])
def test_a_host_with_a_wrong_clock_changes_and_bills_by_the_databases(
    books, cli, spawn, stepped_clock, seconds
):
    host = stepped_clock()
    host.set(seconds)
    cli("sweep")
    cli("subscriptions", "change", "acme-team", "--seats", "20", "--invoice-now")
    change = ("subscriptions", "change", "acme-team", "--seats", "5", "--invoice-now")
    assert spawn(*change, **host.environment).wait() == 0
    assert spawn("sweep", **host.environment).wait() == 0
    assert cli("subscriptions", "show", "acme-team", "--json").json["seats"] == 5
    [(latest,)] = books.sql("SELECT max(at) FROM activity")
    assert abs(latest - datetime.now(UTC)) < timedelta(seconds=90)
    assert len(books.totals()) == 3 and audit(books.engine).passed


def test_the_worker_carries_on_when_the_clock_is_set_back(books, cli, spawn, server_clock):
    start_worker(books, spawn, server_clock)
    cli("subscriptions", "change", "acme-team", "--seats", "20")
    server_clock.set(-3600)
    wait_for_a_job(books, "after")
    wait_for_a_job(books, "and again")
    refused = cli("subscriptions", "change", "acme-team", "--seats", "5", code=1)
    assert "clock was set back" in refused.err
    assert "clock was set back" in cli("doctor", code=1).out
    server_clock.set(0)
    wait_for_a_job(books, "put right")
    assert books.sql("SELECT leapt_to FROM clock_watch") == [(None,)]
    cli("subscriptions", "change", "acme-team", "--seats", "5")
    assert audit(books.engine).passed


def test_a_small_step_forward_needs_nobody(books, spawn, server_clock):
    start_worker(books, spawn, server_clock)
    server_clock.set(600)
    ahead = datetime.now(UTC) + timedelta(seconds=600)
    eventually(lambda: books.sql("SELECT 1 FROM clock_watch WHERE seen_at > %s", [ahead]))
    assert books.sql("SELECT leapt_to FROM clock_watch") == [(None,)]


def test_a_leap_forward_pauses_billing_until_the_clock_is_put_back(books, cli, spawn, server_clock):
    worker = start_worker(books, spawn, server_clock)
    server_clock.set(365 * DAY)
    assert worker.wait_for("The database's clock went from")["level"] == "error"
    # A worker sweeps as it starts, so this one has had its chance.
    second = spawn("worker", **server_clock.environment)
    assert second.wait_for("The database's clock went from")["paused"] == "clock_leapt"
    wait_for_a_job(books, "events are still taken in")
    assert "onerater clock confirm" in cli("sweep", code=1).err
    assert "FAIL  clock" in cli("doctor", code=1).out
    server_clock.set(0)
    eventually(lambda: books.sql("SELECT 1 FROM clock_watch WHERE leapt_to IS NULL"))
    cli("sweep")
    assert books.totals() == ["10.00"]
    assert (
        books.sql("SELECT 1 FROM findings WHERE kind = 'clock_leapt' AND cleared_at IS NULL") == []
    )


def test_a_worker_that_starts_after_a_long_gap_bills_once_a_person_confirms_it(
    books, cli, spawn, server_clock
):
    first = start_worker(books, spawn, server_clock)
    first.kill()
    first.wait()
    server_clock.set(70 * DAY)
    spawn("worker", **server_clock.environment).wait_for("The database's clock went from")
    wait_for_a_job(books, "paused")
    assert books.totals() == ["10.00"]
    assert cli("clock", "confirm", "--json").json["was_paused"]
    eventually(lambda: books.totals() == ["10.00"] * 3)


def test_a_scheduled_sweep_bills_month_by_month_but_not_across_a_leap(books, cli, server_clock):
    cli("sweep")
    server_clock.set(365 * DAY)
    assert "onerater clock confirm" in cli("sweep", code=1).err
    assert "FAIL  clock" in cli("doctor", code=1).out
    assert books.totals() == ["10.00"]
    for days in (35, 70):
        server_clock.set(days * DAY)
        cli("sweep")
    assert books.totals() == ["10.00"] * 3


@pytest.mark.parametrize("swept_on_days", [[], [10, 20]], ids=["holiday", "sweeps by cron"])
def test_a_worker_goes_on_after_an_ordinary_gap(books, cli, spawn, server_clock, swept_on_days):
    first = start_worker(books, spawn, server_clock)
    first.kill()
    first.wait()
    for days in swept_on_days:
        server_clock.set(days * DAY)
        cli("sweep")
    server_clock.set((max(swept_on_days, default=0) + 9) * DAY)
    spawn("worker", **server_clock.environment)
    wait_for_a_job(books, "back")
    assert books.sql("SELECT leapt_to FROM clock_watch") == [(None,)]


def test_an_old_backup_needs_no_confirmation_of_the_clock(books, cli, tmp_path):
    cli("sweep")
    books.sql("UPDATE clock_watch SET seen_at = now() - interval '60 days'")
    cli("backup", tmp_path / "old.dump")
    restored = partial(run_command, Settings(home=tmp_path / "restored"), None)
    try:
        restored("restore", "from", tmp_path / "old.dump")
        restored("restore", "confirm")
        restored("sweep")
    finally:
        embedded.stop(tmp_path / "restored")
