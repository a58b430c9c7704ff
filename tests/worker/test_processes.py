"""Real processes, on the real clock."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import psycopg
import pytest

from onerater.core.db import embedded
from onerater.core.db.pool import PooledDatabase
from onerater.core.settings import Settings
from tests.frames import eventually, run_command

pytestmark = pytest.mark.slow

_WAITING = (
    "SELECT pid FROM pg_stat_activity"
    " WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE %s"
)


def event(id):
    return {"id": id, "customer": "acme", "meter": "calls", "time": "2026-01-01"}


def test_servers_and_workers_share_a_database_and_bill_once(books, serve, spawn):
    now = datetime.now(UTC)
    books.catalog()
    for number in range(20):
        books.subscribe(f"s{number}", start=(now - timedelta(days=1)).isoformat())
    books.subscribe("forgotten", start=(now - timedelta(days=100)).isoformat())
    processes = [serve(), spawn("worker")]
    for process in processes:
        process.wait_for("The worker has started")
    eventually(lambda: len(books.totals()) >= 20)
    for process in processes:
        process.terminate()
    assert [process.wait() for process in processes] == [0, 0]
    assert [line for p in processes for line in p.log() if line["level"] != "info"] == []
    assert books.totals() == ["10.00"] * 20
    assert books.sql("SELECT id FROM subscriptions WHERE set_aside = 'behind'") == [("forgotten",)]


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="it needs the ids of threads")
def test_a_worker_stops_whichever_of_its_threads_gets_sigterm(books, spawn):
    worker = spawn("worker")
    eventually(lambda: books.sql("SELECT 1 FROM job_runs WHERE succeeded_at IS NOT NULL"))
    # The oldest after the main one lasts as long as the process. Linux prefers the thread named.
    threads = [int(task.name) for task in Path(f"/proc/{worker.pid}/task").iterdir()]
    os.kill(threads[1], signal.SIGTERM)
    assert worker.wait(60) == 0


def test_a_worker_killed_in_mid_job_leaves_no_lock(books, engine, spawn):
    books.sql("INSERT INTO event_inbox (event) VALUES (%s)", [json.dumps(event("e1"))])
    with engine.db.transaction() as connection:
        connection.execute("LOCK TABLE event_inbox")
        doomed = spawn("worker")
        eventually(lambda: len(books.sql(_WAITING, ["%event_inbox%"])) >= 2)
        doomed.kill()
    spawn("worker")
    eventually(lambda: books.sql("SELECT 1 FROM events"))
    query = "SELECT 1 FROM job_runs WHERE job = 'take in events' AND succeeded_at IS NOT NULL"
    assert eventually(lambda: books.sql(query))


def test_sigterm_lets_a_running_request_finish(books, engine, serve, api_key):
    server = serve("--no-worker")
    with ThreadPoolExecutor() as threads, server.client(api_key) as client:
        with engine.db.transaction() as connection:
            connection.execute("LOCK TABLE events")
            reply = threads.submit(client.post, "/v1/events", json=event("e1"))
            eventually(lambda: books.sql(_WAITING, ["%events%"]))
            server.terminate()
            with pytest.raises(httpx.TransportError):
                eventually(lambda: not server.client(api_key).get("/healthz"))
        assert reply.result().json()["parked"] == 1
    assert server.wait() == 0
    assert books.sql("SELECT 1 FROM job_runs") == []


def test_an_event_whose_server_is_killed_in_mid_write_counts_once(books, engine, serve, api_key):
    books.catalog()
    books.subscribe()
    sent = event("e1") | {"meter": "envelopes", "time": "2026-04-02", "value": 7}
    doomed, survivor = serve("--no-worker"), serve("--no-worker")
    with ThreadPoolExecutor() as threads, engine.db.transaction() as connection:
        connection.execute("LOCK TABLE events IN SHARE MODE")
        reply = threads.submit(doomed.client(api_key).post, "/v1/events", json=sent)
        eventually(lambda: books.sql(_WAITING, ["%events%"]))
        doomed.kill()
        assert isinstance(reply.exception(), httpx.TransportError)
    with survivor.client(api_key) as client:
        assert [client.post("/v1/events", json=sent).status_code for _ in range(2)] == [200, 200]
    books.sweep("2026-05-01")
    assert [line.quantity for line in books.lines("usage")] == ["7"]


def test_serve_outlives_its_database(serve, tmp_path):
    settings = Settings(home=tmp_path / "home")
    try:
        url = run_command(settings, None, "db", "url").out.strip()
        key = run_command(settings, None, "keys", "create", "shop").out.strip()
        # Given the URL, it takes the server for somebody else's and cannot restart it.
        with serve(ONERATER_DATABASE_URL=url).client(key) as client:
            assert client.post("/v1/events", json=event("e1")).status_code == 200
            run_command(settings, None, "db", "stop")
            assert client.post("/v1/events", json=event("e2")).status_code == 503
            assert client.get("/readyz").status_code == 503
            assert client.get("/healthz").status_code == 200
            embedded.start(settings.home)
            assert client.post("/v1/events", json=event("e1")).json()["duplicate"] == 1
            with psycopg.connect(url, autocommit=True) as connection:
                insert = "INSERT INTO onerater.event_inbox (event) VALUES (%s)"
                connection.execute(insert, [json.dumps(event("e3"))])
            eventually(lambda: len(client.get("/v1/usage/parked").json()["items"]) == 2)
    finally:
        embedded.stop(settings.home)


def test_serve_restarts_its_embedded_database(serve, tmp_path):
    settings = Settings(home=tmp_path / "home")
    server = serve("--no-worker", ONERATER_DATABASE_URL="")
    try:
        with server.client("none") as client:
            assert embedded.stop(settings.home)
            assert client.get("/readyz").status_code == 200
    finally:
        server.kill()
        server.wait()
        embedded.stop(settings.home)


def test_the_pool_lends_no_connection_that_has_hung_up(database_url, books):
    database = PooledDatabase(database_url)
    with database.connection() as first, database.connection() as second:
        doomed = [first.info.backend_pid, second.info.backend_pid]
    books.sql("SELECT pg_terminate_backend(pid, 30000) FROM unnest(%s::int[]) pid", [doomed])
    with database.connection() as connection:
        assert connection.execute("SHOW search_path").fetchone() == ("onerater",)
    database.close()
