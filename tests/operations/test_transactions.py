"""What an operation's one transaction contains, and what it leaves until before or after."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from onerater.audit.run import audit
from onerater.changes.applying import start_subscription
from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.changes.charges import SubscriptionCharge, add_charge
from onerater.changes.creation import NewSubscription
from onerater.changes.holds import hold_subscription, release_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.core.transactions import afterwards, atomic, beforehand
from onerater.invoices.store.number_series import lock_series
from onerater.usage import parking
from onerater.usage.ingest import record_batches_on
from onerater.usage.watermark import read_watermark
from tests.frames import eventually

NAME = "acme-team"
WAITING = """
    SELECT 1 FROM pg_locks WHERE NOT granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


@pytest.fixture
def books(books):
    books.catalog()
    books.subscribe(seats=10)
    books.sweep()
    books.move_to("2026-04-16")
    return books


def parked(books):
    return [row.id for row in books.sql("SELECT id FROM parked_events ORDER BY id")]


def test_others_ingest_and_rate_while_a_change_and_its_invoice_are_uncommitted(books):
    books.use(1, "2026-04-02", meter="unknown")
    with atomic(books.engine) as engine:
        assert change_terms(engine, NAME, TermsChange(seats=20, invoice_now=True)).issued
        assert books.use(500, "2026-04-12").accepted == 1
        with books.engine.db.connection() as connection:
            # The schema's own function, which gives up after a second's wait.
            assert connection.execute("SELECT read_watermark()").fetchone() == (2,)
        assert books.totals() == ["100.00"]
    assert books.totals() == ["100.00", "50.00"]


def test_an_event_routed_before_a_cancellation_commits_is_parked_after_it(books):
    books.use(500, "2026-04-11")
    with atomic(books.engine) as engine:
        outcome = cancel_subscription(engine, NAME, Cancellation(when="2026-04-10"))
        assert outcome.usage_parked[0].events == 1
        assert books.use(700, "2026-04-12").parked == 0
    assert (parked(books), books.sql("TABLE routing_changes")) == (["e0001", "e0002"], [])
    assert audit(books.engine).violations == []


def test_a_final_invoice_waits_for_an_event_in_flight(books):
    event = {
        "id": "e",
        "customer": "acme",
        "meter": "envelopes",
        "time": "2026-04-12",
        "value": 500,
    }
    with ThreadPoolExecutor() as threads:
        with books.engine.db.transaction() as sender:
            record_batches_on(sender, [[event]], books.engine.now())
            ending = threads.submit(
                cancel_subscription, books.engine, NAME, Cancellation(when="now")
            )
            # Then until it has given up its place in the queue, which must not spoil its work.
            eventually(lambda: books.sql(WAITING))
            eventually(lambda: not books.sql(WAITING))
        assert [invoice.total for invoice in ending.result().invoices] == ["5.00"]


def test_a_change_that_waits_for_the_number_series_delays_no_rater(books):
    books.use(500, "2026-04-05")
    books.use(700, "2026-04-12")
    request = Cancellation(when="2026-04-10")
    with ThreadPoolExecutor() as threads:
        with books.engine.db.transaction() as numbering:
            lock_series(numbering)
            ending = threads.submit(cancel_subscription, books.engine, NAME, request)
            eventually(lambda: books.sql(WAITING))
            assert books.sql("SELECT read_watermark()") == [(2,)]
        assert ending.result().usage_parked[0].events == 1


def test_parked_events_past_the_limit_are_taken_up_after_the_commit(books, monkeypatch):
    monkeypatch.setattr(parking, "_PASSES_BEFORE_COMMIT", 0)
    books.customer("globex")
    for _ in range(6):
        books.use(100, "2026-04-12", customer="globex")
    request = NewSubscription(id="new", customer="globex", plan="team", start="2026-04-01")
    assert start_subscription(books.engine, request).usage_taken_up == []
    assert parked(books) == []


def test_an_invoice_that_is_raised_at_once_has_all_that_were_parked(books, monkeypatch):
    monkeypatch.setattr(parking, "_PASSES_BEFORE_COMMIT", 0)
    hold_subscription(books.engine, NAME, "Disputed")
    cancel_subscription(books.engine, NAME, Cancellation(when="2026-04-10"))
    assert sum(books.use(100, "2026-04-12").parked for _ in range(6)) == 6
    release_subscription(books.engine, NAME)
    cancel_subscription(books.engine, NAME, Cancellation(when="now"))
    assert books.amounts("usage") == ["6.00"]


def test_changes_that_move_events_and_bill_do_not_deadlock(books):
    names = [f"s{number}" for number in range(8)]
    for name in names:
        books.subscribe(name, name)
        books.use(100, "2026-04-05", customer=name)
        books.use(100, "2026-04-12", customer=name)
    books.sweep()

    def charge_and_cancel(name):
        charge = SubscriptionCharge(description="Training", unit_price=7, invoice_now=True)
        add_charge(books.engine, name, charge)
        cancel_subscription(books.engine, name, Cancellation(when="2026-04-10"))
        books.sweep(unattended=True)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(charge_and_cancel, names))
    for name in names:
        assert books.totals(customer=name) == ["10.00", "7.00", "1.00"]
    assert len(parked(books)) == len(names)


def test_work_left_for_afterwards_runs_only_after_a_commit_and_cannot_fail_it(books):
    seen = []
    with pytest.raises(KeyError), atomic(books.engine) as engine:
        afterwards(engine, lambda: seen.append("rolled back"))
        raise KeyError
    with atomic(books.engine) as engine:
        hold_subscription(engine, NAME, "Disputed")
        afterwards(engine, lambda: 1 / 0)
        afterwards(engine, lambda: seen.extend(books.sql("SELECT set_aside FROM subscriptions")))
    assert seen == [("held",)]


def test_an_operation_cannot_commit_part_of_its_work_early(books):
    with pytest.raises(RuntimeError, match="has written"), atomic(books.engine) as engine:
        hold_subscription(engine, NAME, "Disputed")
        with beforehand(engine):
            pass
    assert books.sql("SELECT set_aside FROM subscriptions") == [(None,)]


def test_an_operation_that_swallows_a_failed_statement_is_not_taken_for_committed(books):
    with (
        pytest.raises(RuntimeError, match="had failed"),
        atomic(books.engine) as engine,
        engine.db.connection() as connection,
        pytest.raises(psycopg.errors.DivisionByZero),
    ):
        connection.execute("SELECT 1 / 0")


def test_reading_the_watermark_in_a_transaction_leaves_no_lock(books):
    with books.engine.db.transaction() as connection:
        read_watermark(connection)
        locks = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
        assert connection.execute(locks).rowcount == 0
