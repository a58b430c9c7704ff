"""Against a scripted server on loopback, which fails in ways that the real one rarely does."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from onerater.client import (
    BufferFullError,
    Client,
    EventsNotRecordedError,
    UnreachableError,
)
from onerater.errors import RefusedError
from tests.frames import eventually

EVENT = {"customer": "acme", "meter": "envelopes", "time": "2026-04-03T10:00:00Z", "value": 1}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        events = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.keys.append(self.headers["Idempotency-Key"])
        server.is_open.wait()
        status = server.faults.pop(0) if server.faults else None
        if status == "hang up":
            return
        reply = {"code": "scripted", "detail": f"Scripted {status}."}
        if status is None:
            ids = [event["id"] for event in events]
            server.batches.append(ids)
            rejected = [{"index": n, "reason": "bad"} for n, id in enumerate(ids) if id == "bad"]
            reply = {"duplicate": 0, "parked": ids.count("stray")}
            reply["accepted"] = len(ids) - len(rejected) - reply["parked"]
            status, reply["rejected"] = 422 if rejected else 200, rejected
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.batches, server.keys = [], [], []
        server.is_open = threading.Event()
        server.is_open.set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.is_open.set()
        server.shutdown()


def record(client, *ids):
    for id in ids:
        client.record(id=str(id), **EVENT)


def received(server):
    return [id for batch in server.batches for id in batch]


def test_events_from_many_threads_arrive_once_in_bounded_batches(server):
    with (
        Client(server.url, "key", batch_size=50, buffer_size=120) as client,
        ThreadPoolExecutor(4) as pool,
    ):
        list(pool.map(lambda n: record(client, n), range(1000)))
    assert sorted(map(int, received(server))) == list(range(1000))
    assert max(map(len, server.batches)) == 50
    with pytest.raises(RefusedError, match="closed"):
        record(client, "late")


def test_an_event_is_sent_without_a_flush(server):
    with Client(server.url, "key", flush_seconds=0.01) as client:
        record(client, 1)
        assert eventually(lambda: server.batches) == [["1"]]


def test_faults_are_retried_and_a_batch_too_large_is_halved(server):
    server.faults += [503, "hang up", 429, 413]
    with pytest.raises(EventsNotRecordedError) as raised, Client(server.url, "key") as client:
        record(client, 1, 2, "bad")
    assert server.batches == [["1"], ["2", "bad"]]
    [failure] = raised.value.failures
    assert (failure.event, failure.is_rejected) == ({"id": "bad", **EVENT}, True)


@pytest.mark.parametrize("status", [401, 200, 302])
def test_an_answer_that_is_no_receipt_fails_the_events_so_that_they_can_be_resent(server, status):
    failures = []
    server.faults.append(status)
    with Client(server.url, "key", on_failure=failures.append) as client:
        record(client, 1)
        client.flush()
        assert [failure.is_rejected for failure in failures] == [False]
        client.record(**failures[0].event)
    assert received(server) == ["1"]


def test_close_gives_up_on_an_outage_with_every_event_in_hand(server):
    server.faults += [503] * 100
    client = Client(server.url, "key", batch_size=2, retry_seconds=0.05)
    record(client, *range(9))
    with pytest.raises(EventsNotRecordedError, match="Scripted 503") as raised:
        client.close()
    assert [failure.event["id"] for failure in raised.value.failures] == list("012345678")


def test_a_callback_that_fails_loses_nothing(server):
    client = Client(server.url, "key", on_failure=lambda failure: sys.exit())
    record(client, "bad")
    with pytest.raises(EventsNotRecordedError, match="bad"):
        client.close()


def test_a_full_buffer_can_raise_instead_of_blocking(server):
    server.is_open.clear()
    with Client(server.url, "key", buffer_size=2, block_when_full=False) as client:
        record(client, 1, 2)
        with pytest.raises(BufferFullError):
            record(client, 3)
        server.is_open.set()
    assert received(server) == ["1", "2"]


def test_failures_that_nobody_collects_are_bounded_too(server):
    client = Client(server.url, "key", buffer_size=2)
    with pytest.raises(BufferFullError, match="flush"):
        record(client, "bad", "bad", "bad")
    with pytest.raises(EventsNotRecordedError, match=r"^2 usage"):
        client.close()


def test_a_write_is_retried_under_one_key_which_the_error_gives_back(server):
    server.faults += ["hang up"] * 100
    with (
        Client(server.url, "key", retry_seconds=1) as client,
        pytest.raises(UnreachableError) as raised,
    ):
        client.create_customer("acme")
    assert set(server.keys) == {raised.value.idempotency_key} != {None}


def test_exit_and_fork_lose_and_double_nothing_and_the_server_is_not_imported(server):
    script = f"""
import atexit, multiprocessing, sys
from onerater.client import Client
assert not {{"psycopg", "pydantic", "fastapi", "onerater.core.engine"}} & set(sys.modules)
client = Client({server.url!r}, "key", flush_seconds=0.3)
record = lambda id: client.record(id=id, **{EVENT})
atexit.register(record, "at exit")
record("parent")
child = multiprocessing.get_context("fork").Process(target=record, args=["child"])
child.start()
child.join()
record("bad")
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=90)
    assert sorted(received(server)) == ["at exit", "bad", "child", "parent"], ran.stderr
    assert 'not recorded (bad): {"id":"bad"' in ran.stderr


def run_script(tmp_path, script):
    (tmp_path / "program.py").write_text(script)
    command = [sys.executable, tmp_path / "program.py"]
    return subprocess.run(command, capture_output=True, text=True, timeout=90, check=True)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_that_kills_its_workers_loses_no_event(server, tmp_path, method):
    script = f"""
import multiprocessing
from onerater.client import Client
client = Client({server.url!r}, "key", flush_seconds=60)

def record(id):
    client.record(id=str(id), **{EVENT})

def record_many(ids):
    with Client({server.url!r}, "key", flush_seconds=60) as own:
        for id in ids:
            own.record(id=id, **{EVENT})

if __name__ == "__main__":
    context = multiprocessing.get_context({method!r})
    with client, context.Pool(2) as pool:
        pool.map(record, [*range(50), "bad"])
        pool.apply(record_many, ["abc"])
    client = Client({server.url!r}, "key", flush_seconds=60)
    context.Pool(1).map(record, range(50, 100))
"""
    ran = run_script(tmp_path, script)
    assert sorted(received(server)) == sorted([*map(str, range(100)), "bad", *"abc"])
    assert list("abc") in server.batches
    assert 'not recorded (bad): {"id":"bad"' in ran.stderr


def test_exit_waits_once_for_a_server_that_is_away_and_names_every_event(server, tmp_path):
    server.faults += [503] * 1000
    script = f"""
import atexit
from onerater.client import Client
client = Client({server.url!r}, "key", exit_seconds=0.2)
for id in range(100):
    atexit.register(client.record, id=str(id), **{EVENT})
client.record(id="buffered", **{EVENT})
"""
    ran = run_script(tmp_path, script)
    assert ran.stderr.count("Usage event not recorded") == 101
    assert len(server.keys) <= 4


def test_a_pools_worker_sits_out_an_outage_once_and_goes_on_after_it(server, tmp_path):
    server.faults += [503] * 12
    script = f"""
import multiprocessing
from onerater.client import Client
client = Client({server.url!r}, "key", retry_seconds=0.2)

def record(id):
    client.record(id=str(id), **{EVENT})

with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(record, range(20))
"""
    failed = run_script(tmp_path, script).stderr.count("Usage event not recorded")
    assert failed >= 9
    assert received(server) == [str(id) for id in range(failed, 20)]


def test_an_outage_of_ten_minutes_is_outlasted_and_logged(server, monkeypatch, caplog):
    clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)

    def sleep(seconds):
        clock.seconds += seconds
        server.faults[:] = [503] * (clock.seconds < 600)

    clock.sleep = sleep
    monkeypatch.setattr("onerater.client.transport.time", clock)
    server.faults.append(503)
    with Client(server.url, "key") as client:
        record(client, 1, 2)
    assert (received(server), clock.seconds >= 600) == (["1", "2"], True)
    assert caplog.text.count("Usage events wait in memory") == 1


def test_parked_events_are_reported(server, caplog):
    with Client(server.url, "key") as client:
        record(client, 1, "stray", 2)
    assert client.parked == 1
    assert "1 of 3 usage event(s) are stored but parked" in caplog.text
