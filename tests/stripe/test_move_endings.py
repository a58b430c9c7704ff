"""However a move ends, somebody bills a customer who stays, and nobody bills one who has left."""

import pytest

from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.errors import RefusedError
from onerater.moves.calling_off import call_off_move
from onerater.moves.cards import start_card_collection
from onerater.moves.from_stripe import move_from_stripe
from onerater.moves.requests import MoveFromStripe, MoveToStripe
from onerater.moves.to_stripe import move_to_stripe
from onerater.previews.confirming import preview
from onerater.sandbox.simulator import Fault
from onerater.subscriptions.views import get_subscription
from tests.stripe.test_move_differences import by_transfer, give_card
from tests.stripe.test_moves import NAME, billed, run_to, subscriptions_in_stripe


@pytest.fixture
def in_stripe(books):
    stripe_id = books.subscribe_in_stripe(seats=10)
    books.move_to("2026-04-12")
    return stripe_id


@pytest.mark.parametrize(("is_deaf", "today"), [(False, "2026-04-13"), (True, "2026-09-15")])
def test_an_ended_subscription_is_not_revived(books, in_stripe, is_deaf, today):
    books.is_deaf = is_deaf
    books.cancel_in_stripe(in_stripe)
    books.move_to(today)
    with pytest.raises(RefusedError, match="has ended"):
        move_from_stripe(books.engine, NAME)
    run_to(books, "2026-09-16")
    assert billed(books) == [("stripe", "100.00")]


def test_one_that_the_customer_has_set_to_end_does_not_move(books, in_stripe):
    books.change_in_stripe(in_stripe, cancel_at="min_period_end")
    with pytest.raises(RefusedError, match="set to end"):
        move_from_stripe(books.engine, NAME)


@pytest.mark.parametrize("is_deaf", [False, True])
@pytest.mark.parametrize("when", ["now", "at the period's end"])
def test_a_customer_who_cancels_during_the_move_is_not_billed_by_us(
    books, in_stripe, when, is_deaf
):
    move_from_stripe(books.engine, NAME)
    books.use(400, "2026-04-05")
    books.move_to("2026-04-20")
    books.is_deaf = is_deaf
    if when == "now":
        books.cancel_in_stripe(in_stripe)
    else:
        books.change_in_stripe(in_stripe, cancel_at_period_end=False)
        books.change_in_stripe(in_stripe, cancel_at="min_period_end")
    run_to(books, "2026-05-02")
    books.is_deaf = False
    run_to(books, "2026-07-02")
    assert billed(books) == [("stripe", "100.00"), ("stripe", "4.00")]
    assert "was cancelled in Stripe" in books.findings()["stripe_move_failed"].cause


@pytest.mark.parametrize("stripe_books", [{"updates_redate_cancellation": True}], indirect=True)
@pytest.mark.parametrize("has_left", [False, True])
def test_a_cancellation_that_stripe_dates_anew_is_ours_unless_it_was_asked_for_again(
    books, in_stripe, has_left
):
    move_from_stripe(books.engine, NAME)
    books.move_to("2026-04-20")
    books.change_in_stripe(in_stripe, seats=20, proration_behavior="none")
    run_to(books, "2026-04-21")
    if has_left:
        books.change_in_stripe(in_stripe, cancel_at_period_end=True)
    run_to(books, "2026-04-22")
    run_to(books, "2026-05-02")
    assert billed(books)[1:] == ([] if has_left else [("onerater", "200.00")])
    assert list(books.findings()) == (["stripe_move_failed"] if has_left else [])


def test_a_pause_during_the_move_is_a_finding_until_it_is_over(books, in_stripe):
    move_from_stripe(books.engine, NAME)
    books.in_stripe("POST", f"/v1/subscriptions/{in_stripe}/pause", type="subscription")
    run_to(books, "2026-04-20")
    assert "paused" in books.findings()["stripe_cancellation_refused"].cause
    unchanged = {"billing_cycle_anchor": {"type": "unchanged"}, "proration_behavior": "none"}
    books.in_stripe("POST", f"/v1/subscriptions/{in_stripe}/resume", **unchanged)
    run_to(books, "2026-05-02")
    assert billed(books)[-1][0] == "onerater"
    books.assert_sound()


def test_a_move_from_stripe_can_be_called_off(books, in_stripe):
    move_from_stripe(books.engine, NAME)
    preview(books.engine, lambda engine: call_off_move(engine, NAME))
    assert books.sim.subscription(in_stripe)["cancel_at_period_end"]
    assert call_off_move(books.engine, NAME).state == "called_off"
    with pytest.raises(RefusedError, match="not moving"):
        call_off_move(books.engine, NAME)
    run_to(books, "2026-05-02")
    assert billed(books) == [("stripe", "100.00")] * 2
    books.assert_sound()


def test_calling_it_off_leaves_the_customers_own_cancellation_standing(books, in_stripe):
    move_from_stripe(books.engine, NAME)
    books.move_to("2026-04-20")
    books.change_in_stripe(in_stripe, cancel_at="min_period_end")
    call_off_move(books.engine, NAME)
    run_to(books, "2026-05-02")
    assert billed(books) == [("stripe", "100.00")]


def test_an_add_on_bought_during_the_move_calls_it_off(books, in_stripe):
    move_from_stripe(books.engine, NAME)
    add_on = [{"price": books.sim.create_price(15_000)}]
    books.change_in_stripe(in_stripe, items=add_on, proration_behavior="none")
    run_to(books, "2026-04-13")
    run_to(books, "2026-05-02")
    assert billed(books) == [("stripe", "100.00"), ("stripe", "250.00")]
    assert "called off" in books.findings()["stripe_move_failed"].cause


@pytest.mark.parametrize("effect", ["none", "full", "delayed"])
def test_an_unanswered_cancellation_is_no_success_until_stripe_shows_it(books, in_stripe, effect):
    books.sim.fail_next(Fault("server_error", effect=effect), "POST", "/v1/subscriptions/*")
    assert "status 500" in move_from_stripe(books.engine, NAME).problem
    if effect != "full":
        with pytest.raises(RefusedError, match="may yet cancel"):
            call_off_move(books.engine, NAME)
    run_to(books, "2026-04-13")
    run_to(books, "2026-05-02")
    assert billed(books) == [("stripe", "100.00"), ("onerater", "100.00")]
    books.assert_sound()


def test_ideal_in_checkout_is_charged_by_its_sepa_mandate(books):
    by_transfer(books)
    give_card(books, start_card_collection(books.engine, NAME), card="ideal")
    run_to(books, "2026-05-10")
    assert (billed(books)[1:], books.invoices()[-1].status) == ([("stripe", "100.00")], "paid")
    books.assert_sound()


def test_a_customer_who_leaves_while_a_card_is_awaited_does_not_move(books):
    by_transfer(books)
    link = start_card_collection(books.engine, NAME)
    cancel_subscription(books.engine, NAME, Cancellation())
    give_card(books, link)
    assert (subscriptions_in_stripe(books), books.findings()) == ([], {})


def move_late(books, card):
    """Stripe cannot be reached until 1 May has come, so the move's first charge is made at once."""
    by_transfer(books)
    books.sim.set_card(books.sql("SELECT stripe_customer_id FROM customers")[0][0], card)
    books.sim.fail_next(Fault("rate_limit"), "POST", "/v1/subscriptions")
    assert "too busy" in move_to_stripe(books.engine, NAME).problem
    run_to(books, "2026-05-01T06:00:00Z")


def test_if_the_first_charge_fails_we_go_on_billing(books):
    move_late(books, "declining")
    run_to(books, "2026-06-02")
    assert (billed(books), subscriptions_in_stripe(books)) == ([("onerater", "100.00")] * 3, [])
    assert "declined" in books.findings()["stripe_move_failed"].cause
    books.sim.set_card(books.sql("SELECT stripe_customer_id FROM customers")[0][0], "good")
    move_to_stripe(books.engine, NAME)
    books.assert_sound()


def test_a_first_charge_needs_no_customer_to_be_there(books):
    move_late(books, "authenticating")
    assert billed(books) == [("onerater", "100.00"), ("stripe", "100.00")]


def test_a_first_debit_that_fails_days_later_is_a_finding(books):
    move_late(books, "failing_sepa")
    run_to(books, "2026-05-10")
    assert books.findings()["stripe_first_invoice_voided"].amount == 100


def test_a_refusal_by_stripe_is_no_success_and_we_go_on_billing(books):
    by_transfer(books)
    with pytest.raises(RefusedError, match="we go on billing"):
        move_to_stripe(books.engine, NAME, MoveToStripe(payment_method="pm_mistyped"))
    assert get_subscription(books.engine, NAME).status == "active"


@pytest.mark.parametrize("fault", ["drop", "rate_limit"])
def test_a_day_after_its_date_a_move_that_stripe_has_not_taken_is_taken_back(books, fault):
    by_transfer(books)
    books.sim.fail_next(Fault(fault), "POST", "/v1/subscriptions", times=9)
    move_to_stripe(books.engine, NAME)
    run_to(books, "2026-05-01T23:00:00Z")
    assert len(billed(books)) == 1
    run_to(books, "2026-05-02T00:20:00Z")
    assert billed(books) == [("onerater", "100.00")] * 2
    assert list(books.findings()) == ["stripe_move_failed"]


@pytest.mark.parametrize(("today", "accept"), [("2026-04-20", []), ("2026-05-10", ["arrears"])])
def test_a_move_that_a_restore_has_lost_is_named_and_taken_up_again(
    books, in_stripe, today, accept
):
    move_from_stripe(books.engine, NAME)
    books.sql("DELETE FROM rater_moves")
    books.move_to(today)
    books.reconcile()
    assert list(books.findings()) == ["stripe_move_forgotten"]
    move = move_from_stripe(books.engine, NAME, MoveFromStripe(accept=accept))
    assert [difference.name for difference in move.differences] == accept
    run_to(books, "2026-05-11")
    assert billed(books) == [("stripe", "100.00"), ("onerater", "100.00")]
    books.assert_sound()
