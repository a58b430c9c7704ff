"""Debits, redirect methods and disputes; restricted keys, and what events say of themselves."""

import pytest
import stripe

from onerater.sandbox.simulator import Refusal
from onerater.sandbox.simulator.permissions import RESOURCES
from onerater.sandbox.simulator.routing import ROUTES
from tests.sandbox.scenes import DAY, at, latest, subscribe, unix


def statuses(sim, subscription):
    return sim.subscription(subscription)["status"], latest(sim, subscription)["status"]


def setup_session(sim, **params):
    params |= {"mode": "setup", "currency": "eur", "customer": sim.create_customer(None)}
    return sim.request("POST", "/v1/checkout/sessions", **params)["id"]


def client_with(sim, key):
    return stripe.StripeClient(key, base_addresses={"api": sim.url}).v1


@pytest.mark.parametrize(
    ("card", "voids", "outcome"),
    [
        ("sepa", True, ("active", "paid")),
        ("failing_sepa", True, ("active", "void")),
        ("failing_sepa", False, ("past_due", "open")),
    ],
)
def test_a_first_debit_makes_a_subscription_active_before_it_is_paid(
    make_sim, card, voids, outcome
):
    sim = make_sim(failed_first_debit_voids_invoice=voids)
    subscription = subscribe(sim, card, payment_behavior="error_if_incomplete")
    sim.advance(4 * DAY)
    assert statuses(sim, subscription) == ("active", "open")
    with pytest.raises(Refusal, match="processing"):
        sim.request("POST", f"/v1/invoices/{latest(sim, subscription)['id']}/void")
    sim.advance(DAY)
    assert statuses(sim, subscription) == outcome


def test_checkout_by_debit_is_complete_before_it_is_paid(sim, api):
    items = [{"price": sim.create_price(1000), "quantity": 1}]
    session = api.checkout.sessions.create({"mode": "subscription", "line_items": items}).id
    assert sim.complete_checkout(session, "sepa")["payment_status"] == "unpaid"
    sim.advance(5 * DAY)
    [event] = sim.events("checkout.session.async_payment_succeeded")
    assert event["data"]["object"]["payment_status"] == "paid"


def test_ideal_leaves_only_the_debit_that_it_generated(sim, api):
    session = sim.complete_checkout(setup_session(sim), "ideal")
    intent = api.setup_intents.retrieve(session["setup_intent"], {"expand": ["latest_attempt"]})
    customer, price = session["customer"], sim.create_price(1000)
    with pytest.raises(Refusal, match="does not have a payment method"):
        sim.subscribe(customer, price, default_payment_method=intent.payment_method)
    debit = intent.latest_attempt.payment_method_details.ideal.generated_sepa_debit
    subscription = sim.subscribe(customer, price, default_payment_method=debit)
    sim.advance(5 * DAY)
    assert statuses(sim, subscription) == ("active", "paid")
    with pytest.raises(Refusal, match="does not offer"):
        sim.complete_checkout(setup_session(sim, allowed_payment_method_types=["card"]), "ideal")


@pytest.mark.parametrize(("won", "moves"), [(True, [-3100, 3100]), (False, [-3100])])
def test_a_dispute_moves_money_and_leaves_the_invoice_paid(sim, api, won, moves):
    subscription = subscribe(sim)
    dispute = sim.dispute(latest(sim, subscription)["id"], inquiry=True)
    assert api.disputes.retrieve(dispute).balance_transactions == []
    sim.escalate_dispute(dispute)
    with pytest.raises(stripe.InvalidRequestError, match="charged back"):
        api.refunds.create({"charge": api.disputes.retrieve(dispute).charge})
    sim.close_dispute(dispute, won)
    [closed] = api.disputes.list().data
    assert [each.amount for each in closed.balance_transactions] == moves
    assert (closed.status == "won", statuses(sim, subscription)) == (won, ("active", "paid"))
    assert len(sim.events("charge.dispute.funds_reinstated")) == won


def test_a_debit_that_fails_late_is_a_lost_dispute(sim, api):
    subscription = subscribe(sim, "sepa")
    sim.advance(9 * DAY)
    sim.fail_late(latest(sim, subscription)["id"])
    [dispute] = api.disputes.list().data
    assert (dispute.status, dispute.reason) == ("lost", "insufficient_funds")
    assert statuses(sim, subscription) == ("active", "paid")


def test_a_refund_that_fails_is_no_longer_counted(sim, api):
    subscribe(sim)
    refund = api.refunds.create({"charge": api.charges.list().data[0].id})
    sim.fail_refund(refund.id)
    assert api.refunds.retrieve(refund.id).status == "failed"
    assert api.charges.retrieve(refund.charge).amount_refunded == 0


@pytest.mark.parametrize(
    ("first", "error"), [(True, stripe.PermissionError), (False, stripe.InvalidRequestError)]
)
def test_a_restricted_key_may_do_only_what_it_was_given(make_sim, first, error):
    sim = make_sim(permission_checked_first=first)
    invoice = latest(sim, subscribe(sim))["id"]
    key = sim.restricted_key(invoice="read")
    api = client_with(sim, key)
    assert api.invoices.retrieve(invoice).total == 3100
    with pytest.raises(stripe.PermissionError, match="rak_invoice_write"):
        api.invoices.update(invoice, {"footer": "Thanks"})
    with pytest.raises(stripe.PermissionError, match="rak_customer_read"):
        api.invoices.retrieve(invoice, {"expand": ["customer"]})
    with pytest.raises(error):
        api.invoices.update("in_unknown")
    sim.revoke_key(key)
    with pytest.raises(stripe.AuthenticationError):
        api.invoices.retrieve(invoice)


def test_every_endpoint_has_a_permission():
    assert {resource for _, _, resource in ROUTES} == set(RESOURCES)


@pytest.mark.parametrize(("by_clock", "created"), [(False, unix(1)), (True, unix(2))])
def test_events_on_a_test_clock_are_dated_by_either_clock(make_sim, by_clock, created):
    sim = make_sim(events_dated_by_test_clock=by_clock, events_have_context=True)
    clock = sim.create_clock()
    sim.subscribe(sim.create_customer(test_clock=clock), sim.create_price(1000))
    sim.advance_clock(clock, at(2))
    event = sim.events("invoice.created")[-1]
    assert (event["created"], event["data"]["object"]["created"]) == (created, unix(2))
    assert event["context"] == sim.request("GET", "/v1/account")["id"]


def test_a_handler_that_reads_an_advancing_clock_does_not_hurry_it(sim, api):
    clock, seen = sim.create_clock(), []
    sim.subscribe(sim.create_customer(test_clock=clock), sim.create_price(1000))

    def look(body, signature):
        seen.append(api.test_helpers.test_clocks.retrieve(clock).status)
        return 200

    sim.add_endpoint(look, events=["invoice.created"])
    sim.advance_clock(clock, at(3))
    assert seen == ["advancing"] * 2


def test_an_override_shows_what_no_stripe_has_yet(sim):
    subscription = subscribe(sim)
    sim.override(subscription, status="frozen")
    assert sim.subscription(subscription)["status"] == "frozen"
    assert sim.events()[-1]["data"]["previous_attributes"] == {"status": "active"}


def test_a_discounts_source_needs_no_permission_for_the_balance(sim):
    subscription = subscribe(sim)
    api = client_with(sim, sim.restricted_key(subscription="read", coupon="read", balance="read"))
    assert api.subscriptions.retrieve(subscription, {"expand": ["discounts.source.coupon"]}).id
    with pytest.raises(stripe.PermissionError, match="rak_balance_transaction_source_read"):
        api.balance_transactions.list({"expand": ["data.source"]})
