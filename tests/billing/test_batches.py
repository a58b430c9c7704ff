"""Books larger than a batch, or than the worker's turn at ended subscriptions."""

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
