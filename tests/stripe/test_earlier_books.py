"""Faults that the first release left in the books are mended, or become findings."""

from contextlib import contextmanager

import psycopg
import pytest

from onerater.audit.run import audit
from onerater.core.db.migrate import MIGRATIONS
from onerater.errors import RefusedError
from onerater.moves.from_stripe import move_from_stripe
from onerater.moves.in_stripe import cancelling as move_from
from onerater.moves.requests import MoveFromStripe
from onerater.stripe.payloads.subscriptions import StripeSubscription
from onerater.stripe.subscriptions import periods, sightings
from tests.books import at
from tests.stripe.test_moves import NAME, run_to
from tests.stripe.test_subscription_states import ask_to_upgrade, terms, two_plans  # noqa: F401

# The columns that it adds, but for one that has been renamed since.
_WITHOUT_ITS_COLUMNS = """
    ALTER TABLE stripe_progress DROP named_prices;
    ALTER TABLE rater_moves DROP anchor, DROP canceled_at;
    ALTER TABLE card_collections DROP accepted
"""


@contextmanager
def as_first_released(books):
    """Runs the block with that release's faults, and then the migration that mends them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StripeSubscription, "is_attempt", False)
        patch.setattr(sightings, "_is_doubtful", lambda invoice, read_at: False)
        patch.setattr(periods, "_with_postponements", lambda remote, spans: spans)
        patch.setattr(move_from, "is_cancelled_by", lambda stripe, move, payload: True)
        yield
    with psycopg.connect(books.engine.db.url, options="-c search_path=onerater") as connection:
        connection.execute(_WITHOUT_ITS_COLUMNS)
        connection.execute((MIGRATIONS / "0018_stripe_subscriptions.sql").read_bytes())
    books.work()


def test_terms_from_an_unpaid_upgrade_are_taken_back_and_their_usage_billed(books, two_plans):  # noqa: F811
    with as_first_released(books):
        ask_to_upgrade(books, two_plans, price="price_plus")
        books.move_to("2026-04-20")
        books.use(5000, "2026-04-10T12:00:00Z")
        books.work("2026-05-02")
        assert books.billed("usage") == 0
    books.work("2026-06-02")
    assert (books.billed("usage"), terms(books)) == (50, [(at("2026-04-01"), "team", 1)])
    books.assert_sound()


def test_a_subscription_lost_to_an_abandoned_checkout_is_named_and_can_be_billed_again(books):
    books.subscribe(seats=10)
    books.sweep("2026-04-12")
    with as_first_released(books):
        books.subscribe_in_stripe(seats=3, card="declining")
        run_to(books, "2026-06-02")
        books.use(500, "2026-05-05")
    assert "from 2026-05-01" in books.findings()["stripe_attempt_ended_billing"].cause
    assert [violation.kind for violation in audit(books.engine).violations] == ["audit_no_rater"]
    with pytest.raises(RefusedError, match="arrears"):
        move_from_stripe(books.engine, NAME)
    move_from_stripe(books.engine, NAME, MoveFromStripe(accept=["arrears"]))
    run_to(books, "2026-06-03")
    assert books.totals(issuer="onerater") == ["100.00", "100.00", "105.00"]
    books.assert_sound()


def test_a_period_that_an_unpaid_attempt_ended_is_named(books):
    with as_first_released(books):
        books.subscribe_in_stripe(card="declining")
        books.use(500, "2026-04-01")
        books.work("2026-04-03")
        books.subscribe_in_stripe()
    assert list(books.findings()) == ["stripe_attempt_had_a_period"]


@pytest.mark.parametrize("is_first_trial", [False, True])
def test_usage_that_a_moved_billing_date_made_free_is_named(books, is_first_trial):
    with as_first_released(books):
        stripe_id = books.subscribe_in_stripe(trial_period_days=14 if is_first_trial else None)
        books.move_to("2026-04-10")
        books.change_in_stripe(stripe_id, trial_end=at("2026-04-20"), proration_behavior="none")
        books.use(300, "2026-04-10")
        books.work("2026-04-21")
    assert list(books.findings()) == ([] if is_first_trial else ["stripe_usage_left_free"])


@pytest.mark.parametrize("has_left", [False, True])
def test_one_that_we_bill_although_its_customer_left_during_the_move_is_named(books, has_left):
    with as_first_released(books):
        stripe_id = books.subscribe_in_stripe()
        move_from_stripe(books.engine, NAME)
        books.move_to("2026-04-10")
        if has_left:
            books.cancel_in_stripe(stripe_id)
        run_to(books, "2026-05-02")
    assert list(books.findings()) == (["stripe_ended_before_its_move"] if has_left else [])
