"""Restoring a backup bills nothing twice and credits nothing that was owed."""

from contextlib import contextmanager
from dataclasses import replace

import pytest

from onerater.core.engine import Engine
from onerater.restore.stripe_usage import adopt_tags, release_usage
from tests.stripe_books import either_way


@contextmanager
def losing_everything_since_now(books, create_database):
    """Runs on a copy of the database, and then goes back to the original."""
    settings, name = books.engine.settings, books.sql("SELECT current_database()")[0][0]
    clock = books.engine.clock
    books.engine.close()
    with create_database(template=name) as url:
        books.engine = Engine.open(replace(settings, database_url=url), clock)
        yield
        books.engine.close()
    books.engine = Engine.open(settings, clock)


@pytest.fixture
def restore_at(books, create_database):
    """April has 7.00 of usage, of which the backup of 10 April knows 3.00."""

    def restore(time):
        books.subscribe_in_stripe()
        books.use(300, "2026-04-01")
        books.move_to("2026-04-10")
        with losing_everything_since_now(books, create_database):
            books.use(400, "2026-04-10", id="lost")
            books.move_to(time)

    yield restore
    books.engine.close()


@either_way
@pytest.mark.parametrize("time", ["2026-05-01T00:20:00Z", "2026-05-03"], ids=["draft", "paid"])
def test_forgotten_lines_block_usage_until_adopted_and_replayed(books, restore_at, time):
    restore_at(time)
    books.reconcile()
    assert books.findings()["stripe_unknown_tag"].amount == 7
    assert "adopt" in release_usage(books.engine).refused["acme-team"]
    assert adopt_tags(books.engine).measurements == 1
    assert list(books.findings()) == ["stripe_awaiting_replay"]
    assert "400 short" in release_usage(books.engine).refused["acme-team"]

    books.use(400, "2026-04-10", id="lost")
    books.use(100, "2026-04-11")
    assert release_usage(books.engine).subscriptions == ["acme-team"]
    books.work()
    books.work("2026-06-02")
    assert books.usage_in_stripe() == books.amounts("usage") == ["7.00", "1.00"]
    books.assert_sound()


def test_events_lost_for_good_are_credited_only_on_request(books, restore_at):
    restore_at("2026-05-03")
    books.reconcile()
    adopt_tags(books.engine, ["acme-team"])
    release_usage(books.engine, ["acme-team"], credit_missing=True)
    books.work("2026-06-02")
    assert books.usage_in_stripe() == ["7.00", "-4.00"]


def test_even_without_reconciling_the_next_renewal_bills_nothing_twice(books, restore_at):
    restore_at("2026-05-03")
    books.change_in_stripe(books.sql("SELECT stripe_sub_id FROM subscriptions")[0][0], seats=2)
    books.move_to("2026-06-02")
    assert (books.usage_in_stripe(), list(books.findings())) == (["7.00"], ["stripe_unknown_tag"])


def test_a_forgotten_final_invoice_is_not_raised_again(books, create_database):
    books.work()
    with losing_everything_since_now(books, create_database):
        stripe_id = books.subscribe_in_stripe()
        books.use(700, "2026-04-01", id="lost")
        books.move_to("2026-04-10")
        books.cancel_in_stripe(stripe_id)
        books.work()
        books.move_to("2026-04-11")
    books.use(700, "2026-04-01", id="lost")
    books.reconcile()
    adopt_tags(books.engine)
    release_usage(books.engine)
    books.work("2026-04-12")
    assert books.usage_in_stripe() == ["7.00"]
    books.assert_sound()
    books.engine.close()
