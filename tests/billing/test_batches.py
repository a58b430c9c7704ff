"""Books larger than a batch, or than the worker's turn at ended subscriptions."""

import threading
from string import ascii_lowercase

import psycopg
import pytest

from onerater.billing import batches, preview, rounds, runs, sweep
from onerater.billing.preview import preview_run
from onerater.changes.cancellation import Cancellation, cancel_subscription
from tests.books import plan

NAMES = "abcde"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(sweep, "_BATCH_SIZE", 2)
    monkeypatch.setattr(preview, "_BATCH_SIZE", 2)
    monkeypatch.setattr(rounds, "ENDED_PER_TURN", 2)


@pytest.fixture
def ended(books):
    """Five ended subscriptions, each with late usage."""
    books.catalog(plan(envelopes="1.00"))
    for name in NAMES:
        books.subscribe(name, name)
        cancel_subscription(books.engine, name, Cancellation())
    books.sweep("2026-05-01")
    for name in NAMES:
        books.use(3, "2026-04-02", customer=name)
    return books


def swept(books, **options):
    billed = []
    books.sweep(on_issued=lambda drafts: billed.extend(d.subscription for d in drafts), **options)
    return "".join(billed)


def test_batches_follow_one_another_by_boundary_and_then_by_id(books):
    books.catalog()
    for name, day in zip("edcba", (1, 2, 2, 2, 2), strict=True):
        books.subscribe(name, name, start=f"2026-03-0{day}")
    books.move_to("2026-04-01")
    assert preview_run(books.engine).invoices == 6
    assert swept(books) == "eaebcd"


@pytest.fixture
def many(books):
    books.catalog()
    for name in ascii_lowercase:
        books.subscribe(name, name)
    return books


def test_overlapping_batches_are_numbered_in_order(many):
    threads = set()
    many.sweep(on_issued=lambda _: threads.add(threading.get_ident()))
    assert len(threads) == 2
    numbered = many.sql("SELECT subscription FROM invoices ORDER BY sequence")
    assert "".join(row.subscription for row in numbered) == ascii_lowercase


@pytest.mark.parametrize("in_main_thread", [True, False])
def test_an_outage_in_either_of_two_overlapping_batches_stops_the_sweep(
    many, monkeypatch, in_main_thread
):
    def store(connection, engine, book, run):
        is_main = threading.current_thread() is threading.main_thread()
        if is_main == in_main_thread and run.subscriptions[0].id != "a":
            raise psycopg.errors.DiskFull
        runs.store_run(connection, engine, book, run)

    with monkeypatch.context() as patch, pytest.raises(psycopg.errors.DiskFull):
        patch.setattr(sweep, "store_run", store)
        many.sweep()
    assert 2 <= len(many.totals()) < len(ascii_lowercase)
    assert many.sweep().set_aside == []
    assert len(many.totals()) == len(ascii_lowercase)


def test_one_that_is_still_due_behind_the_last_batch_is_billed_in_the_same_sweep(books):
    books.catalog()
    books.subscribe("old", "old", start="2023-04-01")
    for name in NAMES:
        books.subscribe(name, name)
    books.sql("UPDATE subscriptions SET may_back_bill = true")
    assert books.sweep("2026-04-01", unattended=True).invoices == 37 + len(NAMES)


def test_a_batch_has_fewer_subscriptions_the_more_lines_they_may_have(books, monkeypatch):
    monkeypatch.setattr(sweep, "_BATCH_SIZE", 500)
    monkeypatch.setattr(preview, "_BATCH_SIZE", 500)
    monkeypatch.setattr(batches, "LINES_PER_BATCH", 12 * 3)
    books.catalog(plan(), plan("wide", envelopes="1", calls="1", senders="1"))
    for name in NAMES:
        books.subscribe(name, name, "wide" if name == "b" else "team")
    drafted, issued = [], []

    def note(seen, drafts):
        seen += filter(None, ["".join(draft.subscription for draft in drafts)])

    preview.draft_dry_run(books.engine, books.engine.now(), lambda _, each: note(drafted, each))
    books.sweep(on_issued=lambda drafts: note(issued, drafts))
    assert drafted == issued == ["a", "b", "cde"]


def test_the_worker_goes_round_the_ended_subscriptions_again_and_again(ended):
    assert [swept(ended, unattended=True) for _ in range(3)] == ["ab", "cd", "e"]
    for name in "ae":
        ended.use(1, "2026-04-03", customer=name)
    assert [swept(ended, unattended=True) for _ in range(4)] == ["a", "", "e", ""]
    assert ended.billed("usage") == 17


def test_an_explicit_sweep_bills_late_usage_out_of_turn(ended):
    assert swept(ended, unattended=True) == "ab"
    ended.use(1, "2026-04-03", customer="a")
    assert preview_run(ended.engine).invoices == 4
    assert swept(ended) == "acde"


def test_a_turn_that_is_interrupted_is_taken_again(ended, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runs, "issue", interrupt)
        ended.sweep(unattended=True)
    assert swept(ended, unattended=True) == "ab"
