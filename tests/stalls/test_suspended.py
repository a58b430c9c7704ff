"""Real processes, suspended at the worst moment as by Ctrl-Z."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

import psycopg
import pytest

from onerater.audit.run import audit
from onerater.core.db import stalls
from onerater.errors import UnavailableError
from onerater.usage import watermark
from onerater.usage.watermark import read_watermark
from tests.frames import eventually

pytestmark = pytest.mark.slow

_WAITING = (
    "SELECT pid FROM pg_stat_activity"
    " WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE %s"
)


def event(id, customer="acme"):
    return {"id": id, "customer": customer, "meter": "envelopes", "time": "2026-04-02", "value": 1}


@contextmanager
def suspending_at(books, table):
    """Yields a function that suspends a process once it has begun to write to the table."""
    with psycopg.connect(books.engine.db.url) as other:
        other.execute(f"LOCK TABLE onerater.{table} IN SHARE MODE")

        def suspend(process):
            eventually(lambda: books.sql(_WAITING, [f"%{table}%"]))
            process.send_signal(signal.SIGSTOP)

        yield suspend


@pytest.fixture
def usage_file(books, tmp_path):
    """100 events of acme's, and one that is parked."""
    books.catalog()
    books.subscribe()
    events = [*(event(f"i{number}") for number in range(100)), event("p", "nobody")]
    path = tmp_path / "usage.jsonl"
    path.write_text("".join(f"{json.dumps(each)}\n" for each in events))
    return str(path)


@pytest.mark.parametrize("table", ["events", "parked_events"])
def test_a_suspended_import_delays_only_its_own_events(
    books, serve, spawn, api_key, usage_file, table
):
    client = serve("--no-worker").client(api_key)
    with suspending_at(books, table) as suspend:
        suspend(importing := spawn("import", "usage", usage_file))
    sent, slowest = 0, 0
    with ThreadPoolExecutor() as threads, client:
        sweeping = threads.submit(books.sweep, "2026-04-01")
        while not sweeping.done():
            began_at, sent = time.monotonic(), sent + 1
            assert client.post("/v1/events", json=event(f"s{sent}")).status_code == 200
            slowest = max(slowest, time.monotonic() - began_at)
            time.sleep(0.05)
    assert sweeping.result().invoices == 1 and sent > 1 and slowest < 5

    importing.send_signal(signal.SIGCONT)
    assert importing.wait() == 2
    assert "Traceback" not in importing.log_path.read_text()
    assert spawn("import", "usage", usage_file).wait() in (0, 1)
    books.sweep("2026-05-01")
    assert [line.quantity for line in books.lines("usage")] == [str(100 + sent)]


def test_a_sender_of_the_same_event_is_not_kept_waiting(books, serve, spawn, api_key, usage_file):
    with serve("--no-worker").client(api_key) as client:
        with suspending_at(books, "parked_events") as suspend:
            suspend(spawn("import", "usage", usage_file))
        began_at = time.monotonic()
        assert client.post("/v1/events", json=event("i0")).json()["accepted"] == 1
        assert time.monotonic() - began_at < 5


def test_a_suspended_sweep_leaves_its_subscriptions_to_another(books, spawn):
    books.move_to(datetime.now(UTC))
    books.catalog()
    books.subscribe(start=books.engine.now().isoformat())
    with suspending_at(books, "invoices") as suspend:
        suspend(first := spawn("sweep"))
    assert spawn("sweep").wait() == 0
    first.send_signal(signal.SIGCONT)
    assert first.wait() == 2
    assert [(i.number, i.total) for i in books.invoices()] == [("INV-000001", "10.00")]
    books.move_to(datetime.now(UTC))
    assert audit(books.engine).passed


def test_a_suspended_worker_loses_its_turn_at_a_job(books, spawn):
    books.sql("INSERT INTO event_inbox (event) VALUES (%s)", [json.dumps(event("e1"))])
    with suspending_at(books, "event_inbox") as suspend:
        suspend(spawn("worker"))
    spawn("worker")
    eventually(lambda: books.sql("SELECT 1 FROM events"))
    query = "SELECT 1 FROM job_runs WHERE job = 'take in events' AND succeeded_at IS NOT NULL"
    eventually(lambda: books.sql(query))


def test_another_programs_writer_is_waited_for_and_named_but_never_ended(books, monkeypatch):
    monkeypatch.setattr(watermark, "_WAIT_SECONDS_MAX", 1)
    monkeypatch.setattr(stalls, "_BEFORE_SENDER_SECONDS_MAX", 0)
    monkeypatch.setattr(stalls, "_BEFORE_RATER_SECONDS_MAX", 0)
    with psycopg.connect(books.engine.db.url) as other:
        other.execute("SELECT onerater.hold_watermark()")
        with pytest.raises(UnavailableError, match=f"session {other.info.backend_pid} has been"):
            books.sweep()
        other.execute("SELECT")


def test_a_slow_writer_is_waited_for_without_delaying_later_ones(books, engine):
    def read():
        with engine.db.connection() as connection:
            return read_watermark(connection)

    with ThreadPoolExecutor() as threads:
        with psycopg.connect(engine.db.url) as slow:
            slow.execute("SELECT onerater.hold_watermark(), nextval('onerater.event_seq')")
            reading = threads.submit(read)
            eventually(lambda: books.sql(_WAITING, ["%read_watermark%"]))
            assert books.use(1, "2026-04-01").parked == 1
            time.sleep(0.5)
            assert not reading.done()
        assert reading.result() >= 1
