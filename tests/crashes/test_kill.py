"""kill -9 of real processes loses no acknowledged event, and leaves no gap or duplicate."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import httpx
import psycopg
import pytest

from onerater.access.keys import NewKey, create_key
from onerater.audit.run import audit
from onerater.catalog.pricebook import load_price_book
from onerater.changes.creation import NewSubscription, insert_subscriptions, new_subscription
from onerater.core.clock import ManualClock
from onerater.core.db import embedded
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from tests.books import Books
from tests.databases import kill_postgres
from tests.frames import eventually

pytestmark = pytest.mark.slow

# More than one of the sweep's batches. Each subscription has two invoices due.
SUBSCRIPTIONS = 520
SENDERS, BATCHES, BATCH_SIZE = 4, 120, 25
START = datetime.now(UTC).replace(microsecond=0) - timedelta(days=40)


@pytest.fixture
def clock():
    return ManualClock(datetime.now(UTC))


def open_books(books, subscriptions):
    books.catalog()
    books.customer()
    with books.engine.db.transaction() as connection:
        book, start = load_price_book(connection), START.isoformat()
        requests = [
            NewSubscription(id=f"s{number}", customer="acme", plan="team", start=start)
            for number in range(subscriptions)
        ]
        made = [new_subscription(book, request, "UTC", START) for request in requests]
        insert_subscriptions(connection, made, START)


def event(id, value=1, subscription="s0"):
    fields = {"id": id, "customer": "acme", "meter": "envelopes", "time": START.isoformat()}
    return fields | {"value": value, "subscription": subscription}


@contextmanager
def delayed(books, table, condition, timing="IMMEDIATE"):
    """Stops whoever inserts such a row, at once or in its commit. Gives a way to wait for that."""
    books.sql(
        f"""
        CREATE FUNCTION wait_for_test() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER delayed AFTER INSERT ON {table} DEFERRABLE INITIALLY {timing}
            FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION wait_for_test()
        """
    )
    waiting = "SELECT pid FROM pg_locks WHERE (locktype, objid, granted) = ('advisory', 7, false)"
    with books.engine.db.connect_apart() as locker:
        locker.execute("SELECT pg_advisory_lock(7)")
        yield lambda: eventually(lambda: locker.execute(waiting).fetchone()).pid


class Load:
    """A fixed number of batches, which senders offer until the first failure."""

    def __init__(self, key):
        self.key, self.acknowledged = key, set()

    def send(self, server, batches):
        with server.client(self.key) as client, suppress(httpx.TransportError):
            for batch in batches:
                events = [event(f"{batch}-{n}", 1, f"s{n}") for n in range(BATCH_SIZE)]
                if (reply := client.post("/v1/events", json=events)).status_code != 200:
                    return
                assert reply.json()["accepted"] + reply.json()["duplicate"] == BATCH_SIZE
                self.acknowledged.add(batch)

    @contextmanager
    def running(self, server, batches=BATCHES):
        with ThreadPoolExecutor(SENDERS) as threads:
            shares = [range(first, batches, SENDERS) for first in range(SENDERS)]
            senders = [threads.submit(self.send, server, share) for share in shares]
            yield
        for sender in senders:
            sender.result()

    def assert_nothing_is_lost(self, books):
        stored = dict(
            books.sql("SELECT split_part(id, '-', 1)::int, count(*) FROM events GROUP BY 1")
        )
        assert 0 < len(self.acknowledged) < BATCHES
        assert self.acknowledged <= stored.keys()
        assert set(stored.values()) == {BATCH_SIZE}

    def send_everything_again(self, server):
        with self.running(server):
            pass
        assert len(self.acknowledged) == BATCHES


def assert_billed_once(books, subscriptions, envelopes):
    """After one more boundary, whose invoice carries any usage that came late."""
    books.sweep(START + timedelta(days=70))
    numbers = [row.sequence for row in books.sql("SELECT sequence FROM invoices ORDER BY 1")]
    assert numbers == list(range(1, len(numbers) + 1))
    billed = books.sql("SELECT kind, sum(quantity) FROM invoice_lines GROUP BY 1")
    assert dict(billed) == {"subscription": 3 * subscriptions, "usage": envelopes}
    assert audit(books.engine).passed


@pytest.mark.parametrize(("timing", "stored"), [("IMMEDIATE", 0), ("DEFERRED", 1)])
def test_an_event_of_7_killed_in_mid_write_and_resent_twice_totals_7(
    books, serve, api_key, timing, stored
):
    open_books(books, 1)
    doomed, successor = serve("--no-worker"), serve("--no-worker")
    with ThreadPoolExecutor() as threads, doomed.client(api_key) as client:
        with delayed(books, "events", "true", timing) as wait_for_writer:
            reply = threads.submit(client.post, "/v1/events", json=event("e1", 7))
            writer = wait_for_writer()
            doomed.kill()
        assert isinstance(reply.exception(), httpx.TransportError)
    eventually(lambda: not books.sql("SELECT 1 FROM pg_stat_activity WHERE pid = %s", [writer]))
    assert len(books.sql("SELECT 1 FROM events")) == stored
    with successor.client(api_key) as client:
        receipts = [client.post("/v1/events", json=event("e1", 7)).json() for _ in range(2)]
    assert [receipt["duplicate"] for receipt in receipts] == [stored, 1]
    assert_billed_once(books, 1, 7)


def test_a_server_killed_under_load_loses_no_acknowledged_event(books, serve, api_key):
    open_books(books, BATCH_SIZE)
    doomed, successor, load = serve("--no-worker"), serve("--no-worker"), Load(api_key)
    with delayed(books, "events", "NEW.id = '60-0'") as wait_for_writer, load.running(doomed):
        wait_for_writer()
        doomed.kill()
    load.assert_nothing_is_lost(books)
    load.send_everything_again(successor)
    assert_billed_once(books, BATCH_SIZE, BATCHES * BATCH_SIZE)


def test_a_sweep_killed_with_numbers_drawn_leaves_no_gap_or_duplicate(books, spawn):
    open_books(books, SUBSCRIPTIONS)
    books.use(5, START.isoformat(), subscription="s0")
    with delayed(books, "invoices", "NEW.sequence = 1020") as wait_for_writer:
        doomed = spawn("sweep")
        wait_for_writer()
        doomed.kill()
    assert len(books.sql("SELECT 1 FROM invoices")) == 1000
    assert [sweep.wait() for sweep in [spawn("sweep"), spawn("sweep")]] == [0, 0]
    assert len(books.sql("SELECT 1 FROM invoices")) == 2 * SUBSCRIPTIONS
    assert_billed_once(books, SUBSCRIPTIONS, 5)


@pytest.fixture
def durable_books(tmp_path, clock):
    """On a server of their own, as users get it."""
    home = tmp_path / "durable"
    try:
        engine = Engine.open(Settings(database_url=embedded.start(home), home=home), clock)
        yield Books(engine)
        engine.close()
    finally:
        embedded.stop(home)


def test_postgres_killed_under_load_and_a_sweep_loses_nothing(durable_books, serve, spawn):
    books, settings = durable_books, durable_books.engine.settings
    assert books.sql("SHOW fsync") == books.sql("SHOW synchronous_commit") == [("on",)]
    open_books(books, SUBSCRIPTIONS)
    there = {"ONERATER_DATABASE_URL": settings.database_url}
    server, load = (
        serve("--no-worker", **there),
        Load(create_key(books.engine, NewKey(name="load"))),
    )
    with (
        suppress(psycopg.OperationalError),
        delayed(books, "invoices", "NEW.sequence = 1020") as wait,
    ):
        sweep = spawn("sweep", **there)
        wait()
        with load.running(server, BATCHES - 1):
            eventually(lambda: len(load.acknowledged) >= 10)
            kill_postgres(settings.home)
    assert sweep.wait() != 0
    embedded.start(settings.home)
    assert "automatic recovery" in (settings.home / "postgres" / "server.log").read_text()
    load.assert_nothing_is_lost(books)
    assert len(books.sql("SELECT 1 FROM invoices")) == 1000
    load.send_everything_again(server)
    assert_billed_once(books, SUBSCRIPTIONS, BATCHES * BATCH_SIZE)
