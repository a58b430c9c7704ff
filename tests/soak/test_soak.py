"""`serve`, two workers, five senders and the Stripe simulator, under faults drawn from a seed.

SOAK_SECONDS is how long the faults go on, and SOAK_SEED chooses them; `pytest -s` shows them. A
seed repeats each part's faults, but not how they fall among real processes.
"""

import os
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from random import Random

import pytest

from onerater.access.keys import NewKey, create_key
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from tests.books import Books
from tests.frames import eventually
from tests.soak import company
from tests.soak.faults import Clocks, Postgres, Service, Worker
from tests.soak.installation import Installation
from tests.soak.senders import SENDERS

SECONDS = float(os.environ.get("SOAK_SECONDS", 60))
SEED = int(os.environ.get("SOAK_SEED", 1))

# The workers sweep once a minute.
_SETTLING_SECONDS_MAX = 240


def random_for(name):
    return Random(f"{SEED} {name}")


@pytest.fixture
def installation(tmp_path, stepped_clock):
    with Installation(tmp_path, stepped_clock, SEED) as installation:
        yield installation


@pytest.fixture
def books(installation):
    engine = Engine.open(Settings(database_url=installation.database_url, home=installation.home))
    yield Books(engine)
    engine.close()


@pytest.mark.slow
def test_every_acknowledged_event_is_billed_exactly_once(installation, books):
    key = create_key(books.engine, NewKey(name="soak"))
    services = start_services(installation)
    subscribers = company.subscribe_everyone(books, installation.stripe, random_for("company"))
    senders = [kind(installation, key, subscribers, random_for(kind.__name__)) for kind in SENDERS]
    clocks = Clocks(installation, "clock", random_for("clock"))
    postgres = Postgres(installation, "PostgreSQL", random_for("PostgreSQL"))

    send_through_faults(senders, [*services, clocks, postgres])
    events = [event for sender in senders for event in sender.acknowledged]
    installation.note(f"acknowledged: {[len(sender.acknowledged) for sender in senders]}")
    eventually(lambda: not books.sql("SELECT 1 FROM event_inbox"))
    stored = sorted(row.id for row in books.sql("SELECT id FROM events"))
    assert stored == sorted(event["id"] for event in events)

    # Stripe's renewals carry usage only once they come, and a fault may make it one invoice late.
    for _ in range(2):
        assert_succeeds(installation, "reconcile")
        clocks.weeks_pass(days=32)
    assert_comes_to_be_billed(installation, books, subscribers, events)
    for service in services:
        service.assert_running()

    numbers = books.sql("SELECT sequence FROM invoices WHERE issuer = 'onerater' ORDER BY 1")
    assert numbers == [(number + 1,) for number in range(len(numbers))]
    assert_succeeds(installation, "audit")
    logs = [process.log_path for process in installation.processes]
    assert [log for log in logs if "Traceback" in log.read_text()] == []


def start_services(installation):
    serve = "serve", "--no-worker", "--port", str(installation.port)
    on_its_own_clock = installation.host_clock.environment
    return [
        Service(installation, "serve", random_for("serve"), serve, "Listening"),
        Worker(installation, "worker 1", random_for("worker 1")),
        Worker(installation, "worker 2", random_for("worker 2"), **on_its_own_clock),
    ]


def send_through_faults(senders, troubles):
    """The senders go on until the last fault is over."""
    no_more_faults, no_more_events = threading.Event(), threading.Event()
    with ThreadPoolExecutor(len(senders) + len(troubles)) as threads:
        sending = [threads.submit(sender.run, no_more_events) for sender in senders]
        troubling = [threads.submit(trouble.run, no_more_faults) for trouble in troubles]
        try:
            wait(sending + troubling, SECONDS, FIRST_EXCEPTION)
            no_more_faults.set()
            wait(troubling)
        finally:
            no_more_faults.set()
            no_more_events.set()
    for thread in troubling + sending:
        thread.result()


def assert_comes_to_be_billed(installation, books, subscribers, events):
    """By the workers that have been through the faults, with no help."""
    deadline = time.monotonic() + _SETTLING_SECONDS_MAX
    usage = company.usage_owed(subscribers, events)
    while True:
        installation.let_pass()
        owed = usage | company.seats_owed(subscribers, installation.now())
        billed = company.billed(subscribers, books, installation.stripe)
        differences = [
            f"{' '.join(map(str, key))}: owed {owed.get(key)}, billed {billed.get(key)}"
            for key in sorted(owed.keys() | billed.keys())
            if owed.get(key) != billed.get(key)
        ]
        if not differences or time.monotonic() > deadline:
            break
        time.sleep(2)
    installation.note(f"{len(owed)} amounts are owed, of {sum(owed.values())} in all")
    assert not differences, "\n".join([*differences[:50], installation.run("findings", "list")[1]])


def assert_succeeds(installation, *arguments):
    code, output = installation.run(*arguments)
    assert code == 0, output
