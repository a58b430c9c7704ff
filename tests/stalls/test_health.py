"""`doctor`, the metrics, the log and the console say when billing has stopped."""

import threading
from contextlib import contextmanager
from datetime import timedelta

import pytest

from onerater.jobs.runner import Job, run_job
from onerater.pauses.leaps import OUTAGE_MAX, WatchedClock
from onerater.pauses.restores import begin_restore
from onerater.worker.schedule import JOBS
from tests.console.visitor import Visitor


def job(name):
    return next(each for each in JOBS if each.name == name)


def failures(cli):
    """Apart from the test server's want of `fsync`."""
    checks = cli("doctor", "--json", code=None).json["checks"]
    failed = [c for c in checks if c["status"] == "failure" and c["name"] != "durability"]
    return [f"{c['name']}: {c['detail']}" for c in failed]


def metric(api, name):
    lines = api.get("/metrics").text.splitlines()
    [line] = [line for line in lines if line.startswith(f"onerater_{name} ")]
    return float(line.rpartition(" ")[2])


def pass_minutes(books, minutes):
    """Other jobs go on starting, so the worker's pulse stays fresh."""
    books.engine.clock.time += timedelta(minutes=minutes)
    run_job(books.engine, Job("other", lambda engine: None, 60))


@contextmanager
def hung_sweep(engine):
    has_begun, is_over = threading.Event(), threading.Event()
    hanging = job("sweep")._replace(run=lambda engine: (has_begun.set(), is_over.wait()))
    thread = threading.Thread(target=run_job, args=[engine, hanging])
    thread.start()
    try:
        assert has_begun.wait(60)
        yield
    finally:
        is_over.set()
        thread.join()


def test_a_hung_sweep_fails_the_doctor(books, cli, api):
    books.catalog()
    with hung_sweep(books.engine):
        pass_minutes(books, 4)
        assert failures(cli) == []
        pass_minutes(books, 2)
        # Starting it again, as a restart does, is no work done.
        with hung_sweep(books.engine):
            assert failures(cli) == ["worker: The job 'sweep' has not finished."]
            assert metric(api, 'job_overdue_seconds{name="sweep"}') == 60
    assert failures(cli) == []


def test_a_sweep_that_finishes_but_bills_nothing_fails_the_doctor(books, cli, api):
    books.catalog()
    books.subscribe()
    pass_minutes(books, 11)
    run_job(books.engine, job("sweep")._replace(run=lambda engine: None))
    [failure] = failures(cli)
    assert "acme-team has waited since 2026-04-01" in failure
    assert metric(api, "sweep_lag_seconds") == 660
    run_job(books.engine, job("sweep"))
    assert failures(cli) == []


def restore(books):
    begin_restore(books.engine)


def leap(books):
    WatchedClock(books.engine).watch()
    books.engine.clock.time += OUTAGE_MAX + timedelta(seconds=1)
    WatchedClock(books.engine).watch()


@pytest.mark.parametrize(("pause", "reason"), [(restore, "restored"), (leap, "clock_leapt")])
def test_paused_billing_is_loud_everywhere(books, cli, api, caplog, pause, reason):
    books.catalog()
    books.subscribe()
    gauge = f'billing_paused{{reason="{reason}"}}'
    assert metric(api, gauge) == 0
    pause(books)
    caplog.clear()
    assert run_job(books.engine, job("sweep")) == "could not run"
    run_job(books.engine, job("log pauses"))
    [logged] = caplog.records
    assert (logged.levelname, logged.fields) == ("ERROR", {"paused": reason})
    assert metric(api, gauge) == 1
    assert len(failures(cli)) == 1
    assert books.totals() == []

    console = Visitor(books.engine).join()
    page = console.open("/customers")
    assert "Billing is paused." in page.text
    form = console.follow(page.link("Resume billing"))
    [box] = form.tree.xpath("//main//input[@type = 'checkbox']/@name")
    console.press(form, "Resume billing", **{box: "on"})
    assert "Billing is paused." not in console.open("/customers").text
    assert metric(api, gauge) == 0
    run_job(books.engine, job("sweep"))
    assert books.totals() == ["10.00"]


def test_a_worker_that_starts_within_ten_days_takes_the_gap_for_an_outage(books):
    WatchedClock(books.engine).watch()
    books.engine.clock.time += OUTAGE_MAX
    WatchedClock(books.engine).watch()
    assert run_job(books.engine, job("sweep")) == "done"


def test_a_job_that_is_running_takes_no_leap(books):
    books.catalog()
    books.subscribe()
    watched = WatchedClock(books.engine)
    watched.watch()
    books.move_to("2027-04-01")
    assert run_job(books.engine, job("sweep"), watched) == "done"
    assert books.totals() == ["10.00"]
