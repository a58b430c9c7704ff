"""Changing rater: every instant is charged by one of them."""

import pytest

from onerater.audit.run import audit
from onerater.changes.charges import SubscriptionCharge, add_charge
from onerater.changes.terms import TermsChange, change_terms
from onerater.errors import RefusedError
from onerater.moves.cards import start_card_collection
from onerater.moves.from_stripe import move_from_stripe
from onerater.moves.to_stripe import move_to_stripe
from onerater.previews.confirming import preview
from onerater.sandbox.simulator import Fault
from onerater.stripe.client.gateway import StripeRefusedError
from onerater.stripe.client.session import Session
from onerater.subscriptions.customers import update_customer
from tests.books import at, plan
from tests.stripe_books import either_way

NAME = "acme-team"


@pytest.fixture
def books(stripe_books):
    stripe_books.catalog(plan(envelopes='model = "unit", price = "0.01", included = 100'))
    return stripe_books


@pytest.fixture
def by_transfer(books):
    """Ten seats, paid by transfer to 1 May; it is 12 April, and Stripe has a card."""
    books.subscribe(seats=10)
    books.sweep()
    books.use(400, "2026-04-01")
    books.move_to("2026-04-12")
    customer = books.sim.create_customer()
    update_customer(books.engine, "acme", {"stripe_customer_id": customer})
    return customer


def billed(books):
    return [(i.issuer, i.total) for i in books.invoices() if i.total != "0.00"]


def run_to(books, time):
    books.work(time)
    books.sweep()


def subscriptions_in_stripe(books):
    return books.sim.request("GET", "/v1/subscriptions", status="all")["data"]


@either_way
@pytest.mark.parametrize("is_deaf", [False, True])
def test_a_card_added_on_12_april_is_first_charged_on_1_may(books, is_deaf):
    books.subscribe(seats=10)
    books.sweep()
    books.use(400, "2026-04-01")
    books.move_to("2026-04-12")
    link = start_card_collection(books.engine, NAME)
    assert (link.takes_effect_at, link.offer.seat_price) == (at("2026-05-01"), "10.00")
    books.is_deaf = is_deaf
    books.sim.complete_checkout(link.checkout_url.rpartition("/")[2])
    books.work("2026-04-12T01:00:00Z")
    books.is_deaf = False
    books.use(400, "2026-04-12")
    run_to(books, "2026-05-02")
    assert billed(books) == [("onerater", "100.00"), ("stripe", "107.00")]
    assert books.invoices()[-1].status == "paid"
    [usage] = books.lines("usage")
    assert (usage.period_start, usage.period_end) == (at("2026-04-01"), at("2026-05-01"))
    books.assert_sound()


def test_if_the_card_never_comes_we_go_on_billing(books, by_transfer):
    start_card_collection(books.engine, NAME)
    run_to(books, "2026-05-02")
    assert billed(books) == [("onerater", "100.00"), ("onerater", "103.00")]
    assert books.sql("SELECT state FROM card_collections") == [("closed",)]


def test_our_prorations_and_charges_are_billed_before_it_moves(books, by_transfer):
    books.move_to("2026-04-16")
    change_terms(books.engine, NAME, TermsChange(seats=12))
    add_charge(books.engine, NAME, SubscriptionCharge(description="Setup", unit_price="5.00"))
    shown = preview(books.engine, lambda engine: move_to_stripe(engine, NAME)).result
    assert ([i.total for i in shown.invoices], subscriptions_in_stripe(books)) == (["15.00"], [])
    assert move_to_stripe(books.engine, NAME).state == "done"
    run_to(books, "2026-05-02")
    assert billed(books) == [("onerater", "100.00"), ("onerater", "15.00"), ("stripe", "123.00")]
    books.assert_sound()


def test_time_paid_far_ahead_is_neither_charged_again_nor_a_free_trial(books):
    books.subscribe(seats=10, billed_through="2026-07-01")
    update_customer(books.engine, "acme", {"stripe_customer_id": books.sim.create_customer()})
    move_to_stripe(books.engine, NAME)
    run_to(books, "2026-05-10")
    books.use(400, "2026-04-10")
    books.use(400, "2026-05-10")
    run_to(books, "2026-07-02")
    assert (billed(books), books.amounts("usage")) == ([("stripe", "106.00")], ["3.00", "3.00"])
    books.assert_sound()


@pytest.mark.parametrize("effect", ["full", "delayed"])
def test_after_an_unknown_outcome_the_subscription_is_adopted(books, by_transfer, effect):
    books.is_deaf = True
    books.sim.fail_next(Fault("server_error", effect=effect), "POST", "/v1/subscriptions")
    move_to_stripe(books.engine, NAME)
    if effect == "delayed":
        assert move_to_stripe(books.engine, NAME).state == "pending"
    books.work("2026-04-12T00:20:00Z")
    books.is_deaf = False
    run_to(books, "2026-05-02")
    assert len(subscriptions_in_stripe(books)) == 1
    assert billed(books) == [("onerater", "100.00"), ("stripe", "103.00")]
    books.assert_sound()


@pytest.mark.parametrize(
    ("remedy", "issuer"), [(move_to_stripe, "stripe"), (move_from_stripe, "onerater")]
)
def test_a_lost_creation_waits_for_a_person(books, by_transfer, remedy, issuer):
    books.sim.fail_next(Fault("drop"), "POST", "/v1/subscriptions")
    assert move_to_stripe(books.engine, NAME).state == "pending"
    with pytest.raises(RefusedError, match="in an hour"):
        move_from_stripe(books.engine, NAME)
    run_to(books, "2026-05-01T12:00:00Z")
    assert (subscriptions_in_stripe(books), billed(books)) == ([], [("onerater", "100.00")])
    assert "stripe_move_unfinished" in books.findings()

    assert remedy(books.engine, NAME).state == "done"
    run_to(books, "2026-06-02")
    assert {rater for rater, _ in billed(books)[1:]} == {issuer}
    assert (books.billed("subscription"), books.billed("usage")) == (300, 3)
    books.assert_sound()


def test_a_move_that_could_not_work_is_refused_before_we_stop_billing(books, by_transfer):
    books.sim.set_card(by_transfer, None)
    with pytest.raises(RefusedError, match="no card"):
        move_to_stripe(books.engine, NAME)
    books.sim.request("POST", "/v1/prices/price_team", active=False)
    with pytest.raises(RefusedError, match="no active price"):
        start_card_collection(books.engine, NAME)
    assert books.sql("SELECT status FROM subscriptions") == [("active",)]


@either_way
def test_from_card_to_transfer_may_is_billed_by_us_alone(books):
    books.subscribe_in_stripe(seats=10)
    books.use(400, "2026-04-01")
    books.move_to("2026-04-12")
    move = move_from_stripe(books.engine, NAME)
    assert (move.state, move.takes_effect_at) == ("pending", at("2026-05-01"))
    books.move_to("2026-05-01T00:03:00Z")
    books.use(600, "2026-05-01")
    run_to(books, "2026-05-01T02:00:00Z")
    run_to(books, "2026-06-02")
    assert billed(books) == [("stripe", "100.00"), ("onerater", "103.00"), ("onerater", "105.00")]
    books.assert_sound()


def test_it_leaves_stripe_only_once_its_drafts_are_settled(books):
    stripe_id = books.subscribe_in_stripe(seats=10)
    books.use(400, "2026-04-01")
    books.move_to("2026-05-01T00:30:00Z")
    [draft] = books.sim.invoices(subscription=stripe_id, status="draft")
    books.in_stripe("POST", f"/v1/invoices/{draft['id']}", auto_advance=False)
    assert move_from_stripe(books.engine, NAME).state == "pending"
    run_to(books, "2026-06-02")
    assert billed(books) == [("stripe", "100.00")]
    books.in_stripe("POST", f"/v1/invoices/{books.findings()['stripe_draft_overdue'].subject}/pay")
    run_to(books, "2026-06-03")
    assert billed(books) == [("stripe", "100.00"), ("stripe", "103.00"), ("onerater", "100.00")]
    books.assert_sound()


def test_there_and_back_before_stripe_has_charged(books, by_transfer):
    move_to_stripe(books.engine, NAME)
    move_from_stripe(books.engine, NAME)
    run_to(books, "2026-05-02")
    assert billed(books) == [("onerater", "100.00"), ("onerater", "103.00")]
    move_to_stripe(books.engine, NAME)
    run_to(books, "2026-06-02")
    assert billed(books)[2:] == [("stripe", "100.00")]
    books.assert_sound()


@either_way
def test_one_that_arrives_tagged_with_our_id_is_taken_at_once(books, by_transfer):
    books.subscribe_in_stripe(seats=10, stripe_customer=by_transfer)
    overlap = books.findings()["stripe_seats_overlap"].amount
    assert str(overlap) == "63.33"
    first = books.sim.invoices()[0]["id"]
    books.in_stripe("POST", "/v1/credit_notes", invoice=first, amount=6333, refund_amount=6333)
    run_to(books, "2026-05-13")
    assert [rater for rater, _ in billed(books)].count("onerater") == 1
    assert books.amounts("usage") == ["3.00"]
    books.assert_sound()


def test_a_second_live_one_with_the_same_tag_gets_no_usage_until_the_first_ends(books):
    first = books.subscribe_in_stripe()
    books.move_to("2026-04-05")
    second = books.subscribe_in_stripe()
    books.use(400, "2026-04-05")
    books.move_to("2026-05-06")
    assert books.findings()["stripe_second_subscription"].subject == second
    assert [i["total"] for i in books.sim.invoices(subscription=second)] == [1000, 1000]
    books.cancel_in_stripe(first)
    books.work()
    books.use(600, "2026-05-06")
    books.move_to("2026-06-06")
    assert (books.usage_in_stripe(), books.findings()) == (["3.00", "5.00"], {})


@pytest.mark.parametrize("is_deaf", [False, True])
def test_subscribing_again_under_the_same_tag_parks_the_usage_in_between(books, is_deaf):
    first = books.subscribe_in_stripe()
    books.move_to("2026-04-10")
    books.use(400, "2026-04-05")
    books.is_deaf = is_deaf
    books.cancel_in_stripe(first)
    books.work("2026-04-20")
    books.use(900, "2026-04-10")
    books.is_deaf = False
    books.subscribe_in_stripe()
    books.use(800, "2026-04-19T23:59:59Z")
    books.use(600, "2026-04-20")
    books.work("2026-05-21")
    assert books.usage_in_stripe() == ["3.00", "5.00"]
    books.assert_sound()
    report = audit(books.engine)
    assert (report.events.parked, report.events.free_in_trial) == (2, 0)
    assert "parked_usage" in report.waiting_for_a_person


def test_a_reading_between_two_subscriptions_is_the_level_that_the_second_starts_at(books):
    books.catalog(plan(mailboxes="1.00"))
    books.move_to("2026-05-01")
    first = books.subscribe_in_stripe()
    books.use(9, "2026-05-01", "mailboxes")
    books.move_to("2026-05-10")
    books.cancel_in_stripe(first)
    books.work("2026-05-20")
    books.use(2, "2026-05-15", "mailboxes")
    books.subscribe_in_stripe()
    books.work("2026-06-21")
    assert books.usage_in_stripe() == ["9.00", "2.00"]
    books.assert_sound()


def test_a_charge_of_ours_is_named_if_stripe_takes_the_subscription_first(books, by_transfer):
    add_charge(books.engine, NAME, SubscriptionCharge(description="Setup", unit_price="5.00"))
    first_charge = {"billing_cycle_anchor": int(at("2026-05-01").timestamp())}
    books.subscribe_in_stripe(
        stripe_customer=by_transfer, proration_behavior="none", **first_charge
    )
    run_to(books, "2026-05-02")
    assert list(books.findings()) == ["stripe_charges_stranded"]
    assert billed(books) == [("onerater", "100.00"), ("stripe", "13.00")]


def test_a_refused_cancellation_is_named_until_it_is_asked_for_again(books, monkeypatch):
    stripe_id = books.subscribe_in_stripe()
    post = Session.post

    def refuse_changes(session, path, *arguments, **parameters):
        if path == "/v1/subscriptions/{id}":
            raise StripeRefusedError("It is managed by an app.", 400)
        return post(session, path, *arguments, **parameters)

    with monkeypatch.context() as patch:
        patch.setattr(Session, "post", refuse_changes)
        assert move_from_stripe(books.engine, NAME).state == "pending"
    assert "managed by an app" in books.findings()["stripe_cancellation_refused"].cause
    assert not books.sim.subscription(stripe_id)["cancel_at_period_end"]
    assert (move_from_stripe(books.engine, NAME).problem, books.findings()) == (None, {})
    run_to(books, "2026-05-02")
    assert billed(books) == [("stripe", "10.00"), ("onerater", "10.00")]
    books.assert_sound()


def test_a_card_that_cannot_be_used_yet_is_named_and_used_once_it_can(books, by_transfer):
    link = start_card_collection(books.engine, NAME)
    books.sim.request("POST", "/v1/prices/price_team", active=False)
    books.sim.complete_checkout(link.checkout_url.rpartition("/")[2])
    run_to(books, "2026-05-02")
    assert "no active price" in books.findings()["stripe_card_unused"].cause
    books.sim.request("POST", "/v1/prices/price_team", active=True)
    run_to(books, "2026-05-03")
    run_to(books, "2026-06-02")
    assert billed(books) == [("onerater", "100.00"), ("onerater", "103.00"), ("stripe", "100.00")]
    books.assert_sound()


@pytest.mark.parametrize("is_heard_late", [False, True])
def test_an_overlap_fails_the_audit_once(books, by_transfer, is_heard_late):
    books.is_deaf = is_heard_late
    books.subscribe_in_stripe(seats=10, stripe_customer=by_transfer)
    books.sweep("2026-05-02")
    books.reconcile()
    violations = [(v.kind, v.amount) for v in audit(books.engine).violations]
    overlaps = ["35.48", "63.33"] if is_heard_late else ["63.33"]
    assert sorted(violations) == [("stripe_seats_overlap", amount) for amount in overlaps]
