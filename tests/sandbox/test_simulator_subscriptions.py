from datetime import timedelta

import pytest
import stripe

from tests.sandbox.scenes import (
    DAY,
    HOUR,
    amounts,
    at,
    latest,
    period,
    renewal_draft,
    subscribe,
    unix,
)


def change_item(sim, subscription, item, **params):
    item_id = sim.subscription(subscription)["items"]["data"][0]["id"]
    params["items"] = [{"id": item_id, **item}]
    return sim.client.v1.subscriptions.update(subscription, params)


def test_first_invoice_is_final_within_the_request(sim, api, inbox):
    sim.add_endpoint(inbox)
    params = {
        "customer": sim.create_customer(),
        "items": [{"price": sim.create_price(1000), "quantity": 3}],
        "expand": ["latest_invoice.payments", "customer"],
    }
    subscription = api.subscriptions.create(params)
    invoice = subscription.latest_invoice
    assert (subscription.status, invoice.status, invoice.amount_paid) == ("active", "paid", 3000)
    assert invoice.payments.data[0].amount_paid == 3000
    assert subscription.customer.currency == "eur"
    sim.deliver_all()
    assert inbox.objects("invoice.created")[0]["status"] == "paid"


def test_renewal_moves_the_period_then_drafts_waits_an_hour_and_charges(sim, inbox):
    subscription = subscribe(sim)
    sim.add_endpoint(inbox)
    sim.advance_to(at(2) + HOUR - timedelta(seconds=1))
    draft = latest(sim, subscription)
    assert (draft["status"], draft["billing_reason"]) == ("draft", "subscription_cycle")
    assert (draft["period_start"], draft["period_end"]) == (unix(1), unix(2))
    assert draft["lines"]["data"][0]["period"] == {"start": unix(2), "end": unix(3)}
    sim.advance_to(at(2) + HOUR)
    assert [name for name in inbox.types() if name.startswith(("invoice.", "customer."))] == [
        "invoice.upcoming",
        "customer.subscription.updated",
        "invoice.created",
        "invoice.finalized",
        "invoice.paid",
        "invoice.payment_succeeded",
    ]
    assert "id" not in inbox.objects("invoice.upcoming")[0]


def test_draft_can_lag_behind_the_boundary(make_sim):
    sim = make_sim(draft_delay_seconds=120)
    subscription = subscribe(sim)
    sim.advance_to(at(2) + HOUR)
    draft = latest(sim, subscription)
    assert (draft["created"], draft["period_end"]) == (unix(2) + 120, unix(2))
    assert draft["status"] == "draft"


@pytest.mark.parametrize(
    ("interval", "count", "ends"),
    [
        ("month", 1, [unix(2, 28), unix(3, 31), unix(4, 30)]),
        ("month", 3, [unix(4, 30), unix(7, 31), unix(10, 31)]),
        ("year", 1, [unix(1, 31, year=year) for year in (2028, 2029, 2030)]),
    ],
)
def test_anchors_do_not_drift(make_sim, interval, count, ends):
    sim = make_sim(start=at(1, 31))
    sim.subscribe(sim.create_customer(), sim.create_price(1000, "eur", interval, count))
    sim.advance_to(at(1, year=2030))
    assert [i["lines"]["data"][0]["period"]["end"] for i in sim.invoices()[:3]] == ends


def test_trial_opens_with_a_paid_invoice_and_resets_the_anchor(sim):
    subscription = subscribe(sim, trial_end=at(1, 15))
    assert sim.subscription(subscription)["status"] == "trialing"
    sim.advance_to(at(1, 16))
    assert [(i["status"], i["total"]) for i in sim.invoices()] == [("paid", 0), ("paid", 3100)]
    assert period(sim, subscription) == (unix(1, 15), unix(2, 15))


@pytest.mark.parametrize(
    ("behavior", "status", "invoices"),
    [("cancel", "canceled", 1), ("pause", "paused", 1), ("create_invoice", "past_due", 2)],
)
def test_trial_without_a_card_ends_as_configured(sim, behavior, status, invoices):
    settings = {"end_behavior": {"missing_payment_method": behavior}}
    subscription = subscribe(sim, None, trial_end=at(1, 15), trial_settings=settings)
    sim.advance_to(at(1, 16))
    assert (sim.subscription(subscription)["status"], len(sim.invoices())) == (status, invoices)


@pytest.mark.parametrize(("anchor", "end"), [("now", unix(4, 20)), ("unchanged", unix(4, 15))])
def test_paused_subscription_has_no_periods_until_resumed(sim, api, anchor, end):
    settings = {"end_behavior": {"missing_payment_method": "pause"}}
    subscription = subscribe(sim, None, trial_end=at(1, 15), trial_settings=settings)
    sim.advance_to(at(3, 20))
    assert len(sim.invoices()) == 1
    sim.set_card(sim.subscription(subscription)["customer"], "good")
    resumed = api.subscriptions.resume(subscription, {"billing_cycle_anchor": {"type": anchor}})
    if anchor == "now":
        assert resumed.status == "paused"
        api.invoices.pay(resumed.latest_invoice)
    assert sim.subscription(subscription)["status"] == "active"
    assert period(sim, subscription) == (unix(3, 20), end)
    sim.advance_to(at(4, 21))
    assert sum(i["amount_paid"] for i in sim.invoices()) == (6200 if anchor == "now" else 5700)


@pytest.mark.parametrize(("behavior", "totals"), [("none", []), ("create_prorations", [1000])])
def test_future_anchor_charges_only_a_proration_before_it(sim, behavior, totals):
    subscribe(sim, billing_cycle_anchor=at(1, 11), proration_behavior=behavior)
    sim.advance_to(at(1, 12))
    assert [invoice["total"] for invoice in sim.invoices()] == [*totals, 3100]


def test_anchor_beyond_one_interval_is_refused(sim, api):
    params = {"customer": sim.create_customer(), "items": [{"price": sim.create_price(1000)}]}
    with pytest.raises(stripe.InvalidRequestError, match="next natural billing date"):
        api.subscriptions.create({**params, "billing_cycle_anchor": unix(2, 2)})


def test_no_card_is_refused_and_leaves_nothing_behind(sim, api):
    params = {"customer": sim.create_customer(None), "items": [{"price": sim.create_price(1000)}]}
    with pytest.raises(stripe.InvalidRequestError, match="no attached payment source"):
        api.subscriptions.create(params)
    assert api.subscriptions.list({"status": "all"}).data == sim.invoices() == []


def test_incomplete_expires_after_23_hours_and_voids_its_invoice(sim):
    subscription = subscribe(sim, "declining")
    sim.advance(22 * HOUR)
    assert sim.subscription(subscription)["status"] == "incomplete"
    sim.advance_to(at(3))
    assert sim.subscription(subscription)["status"] == "incomplete_expired"
    assert [invoice["status"] for invoice in sim.invoices()] == ["void"]


@pytest.mark.parametrize(
    ("ending", "march"), [("unpaid", "draft"), ("past_due", "open"), ("canceled", None)]
)
def test_failed_payments_are_retried_and_then_end_as_configured(make_sim, ending, march):
    sim = make_sim(after_failed_payments=ending)
    draft = renewal_draft(sim)
    subscription = draft["parent"]["subscription_details"]["subscription"]
    sim.set_card(draft["customer"], "declining")
    sim.advance(DAY)
    assert sim.subscription(subscription)["status"] == "past_due"
    sim.advance_to(at(3, 2))
    assert sim.subscription(subscription)["status"] == ending
    assert sim.invoice(draft["id"])["attempt_count"] == 4
    assert [invoice["status"] for invoice in sim.invoices()[2:]] == ([march] if march else [])


def test_a_new_card_recovers_a_past_due_subscription(sim):
    draft = renewal_draft(sim)
    sim.set_card(draft["customer"], None)
    sim.advance(DAY)
    sim.set_card(draft["customer"], "good")
    sim.advance(3 * DAY)
    statuses = [e["data"]["object"]["status"] for e in sim.events("customer.subscription.updated")]
    assert statuses == ["active", "past_due", "active"]


def test_sent_invoices_get_the_hour_and_fall_due(sim, api):
    subscription = subscribe(sim, None, collection_method="send_invoice", days_until_due=10)
    assert latest(sim, subscription)["status"] == "draft"
    sim.advance(11 * DAY)
    assert sim.subscription(subscription)["status"] == "past_due"
    api.invoices.pay(latest(sim, subscription)["id"], {"paid_out_of_band": True})
    assert sim.subscription(subscription)["status"] == "active"


@pytest.mark.parametrize(
    ("behavior", "invoices"),
    [
        ("create_prorations", [[-2100, 4200, 6200]]),
        ("always_invoice", [[-2100, 4200], [6200]]),
        ("none", [[6200]]),
    ],
)
def test_quantity_change_is_prorated_by_time(sim, behavior, invoices):
    subscription = subscribe(sim)
    sim.advance_to(at(1, 11))
    change_item(sim, subscription, {"quantity": 2}, proration_behavior=behavior)
    sim.advance_to(at(2, 2))
    assert [amounts(invoice) for invoice in sim.invoices()[1:]] == invoices


def test_credits_follow_what_was_really_billed(sim):
    subscription = subscribe(sim)
    sim.advance_to(at(1, 11))
    change_item(sim, subscription, {"quantity": 5}, proration_behavior="none")
    change_item(sim, subscription, {"quantity": 2}, proration_behavior="always_invoice")
    assert amounts(latest(sim, subscription)) == [-2100, 4200]


@pytest.mark.parametrize(
    ("mode", "charge", "end"),
    [("flexible", 35500, unix(1, year=2028)), ("classic", 36500, unix(1, 11, year=2028))],
)
def test_change_of_interval_resets_the_anchor_only_in_classic_mode(sim, mode, charge, end):
    subscription = subscribe(sim, billing_mode={"type": mode})
    sim.advance_to(at(1, 11))
    change_item(sim, subscription, {"price": sim.create_price(36500, interval="year")})
    assert amounts(latest(sim, subscription)) == [-2100, charge]
    assert period(sim, subscription) == (unix(1, 11), end)


def test_anchor_reset_invoices_at_once_and_forgets_the_old_boundary(sim, api):
    subscription = subscribe(sim)
    sim.advance_to(at(1, 11))
    api.subscriptions.update(subscription, {"billing_cycle_anchor": {"type": "now"}})
    sim.advance_to(at(2, 10))
    invoice = latest(sim, subscription)
    assert (invoice["billing_reason"], amounts(invoice)) == ("subscription_update", [-2100, 3100])


def test_refused_update_changes_nothing(sim):
    subscription = subscribe(sim)
    before = sim.subscription(subscription)
    with pytest.raises(stripe.InvalidRequestError):
        change_item(sim, subscription, {"quantity": 9}, metadata={"a": "b"}, cancel_at=unix(1) - 1)
    assert sim.subscription(subscription) == before


def test_cancelling_at_period_end_brings_no_renewal_and_can_be_undone(sim, api):
    leaving, staying = subscribe(sim), subscribe(sim, cancel_at_period_end=True)
    api.subscriptions.update(leaving, {"cancel_at_period_end": True})
    api.subscriptions.update(staying, {"cancel_at_period_end": False})
    sim.advance_to(at(2, 2))
    assert sim.subscription(leaving)["ended_at"] == unix(2)
    assert [len(sim.invoices(subscription=s)) for s in (leaving, staying)] == [1, 2]
    assert [subscription.id for subscription in api.subscriptions.list()] == [staying]


def test_cancelling_within_a_period_credits_the_rest_on_a_final_invoice(sim, api):
    subscription = subscribe(sim)
    api.subscriptions.update(subscription, {"cancel_at": unix(1, 11)})
    sim.advance_to(at(3))
    assert [amounts(invoice) for invoice in sim.invoices()] == [[3100], [-2100]]
    assert api.customers.retrieve(sim.invoices()[0]["customer"]).balance == -2100


def test_cancelling_strands_the_draft(sim, api):
    draft = renewal_draft(sim)
    api.subscriptions.cancel(draft["parent"]["subscription_details"]["subscription"])
    sim.advance(10 * DAY)
    stranded = sim.invoice(draft["id"])
    assert (stranded["status"], stranded["auto_advance"]) == ("draft", False)


@pytest.mark.parametrize(
    ("quirks", "params", "final"),
    [
        ({}, {}, []),
        ({}, {"invoice_now": True}, [("draft", [700])]),
        ({}, {"invoice_now": True, "prorate": True}, [("draft", [700, -3100])]),
        ({"final_invoice_is_draft": False}, {"invoice_now": True}, [("paid", [700])]),
        ({"leftover_items_billed": True}, {}, [("draft", [700])]),
    ],
)
def test_cancelling_bills_pending_items_only_when_asked(make_sim, quirks, params, final):
    sim = make_sim(**quirks)
    subscription = subscribe(sim)
    customer = sim.subscription(subscription)["customer"]
    sim.client.v1.invoice_items.create({"customer": customer, "amount": 700})
    sim.client.v1.subscriptions.cancel(subscription, params)
    assert [(invoice["status"], amounts(invoice)) for invoice in sim.invoices()[1:]] == final


@pytest.mark.parametrize("empty", [False, True])
def test_final_invoice_with_nothing_to_bill_is_a_quirk(make_sim, empty):
    sim = make_sim(empty_final_invoice=empty)
    sim.client.v1.subscriptions.cancel(subscribe(sim), {"invoice_now": True})
    assert len(sim.invoices()) == 1 + empty


@pytest.mark.parametrize("announced", [False, True])
@pytest.mark.parametrize(
    ("behavior", "status"),
    [("void", "void"), ("keep_as_draft", "draft"), ("mark_uncollectible", "uncollectible")],
)
def test_paused_collection_still_invoices(make_sim, behavior, status, announced):
    sim = make_sim(invoice_created_when_paused=announced)
    subscription = subscribe(sim)
    pause = {"behavior": behavior, "resumes_at": unix(2, 15)}
    sim.client.v1.subscriptions.update(subscription, {"pause_collection": pause})
    sim.advance_to(at(3, 2))
    assert [invoice["status"] for invoice in sim.invoices()] == ["paid", status, "paid"]
    assert len(sim.events("invoice.created")) == 2 + announced


def test_metered_price_is_billed_in_arrears(sim):
    items = [{"price": sim.create_price(1000)}, {"price": sim.create_price(5, metered=True)}]
    subscription = subscribe(sim, items=items)
    sim.report_metered_usage(subscription, 40)
    sim.advance_to(at(3))
    assert [amounts(invoice) for invoice in sim.invoices()] == [[1000], [1000, 200], [1000, 0]]


@pytest.mark.parametrize(
    ("coupon", "totals"),
    [
        ({"duration": "once", "percent_off": 50}, [1550, 3100, 3100]),
        ({"duration": "repeating", "duration_in_months": 2, "percent_off": 50}, [1550, 1550, 3100]),
        ({"duration": "forever", "amount_off": 100, "currency": "eur"}, [3000, 3000, 3000]),
    ],
)
def test_coupons_last_as_long_as_they_say(sim, api, coupon, totals):
    subscribe(sim, discounts=[{"coupon": api.coupons.create(coupon).id}])
    sim.advance_to(at(3))
    assert [invoice["total"] for invoice in sim.invoices()] == totals


def test_setup_checkout_attaches_a_card_without_making_it_the_default(sim, api):
    customer = sim.create_customer(None)
    params = {"mode": "setup", "customer": customer, "currency": "eur"}
    session = api.checkout.sessions.create(params)
    sim.complete_checkout(session.id)
    done = api.checkout.sessions.retrieve(session.id, {"expand": ["setup_intent.payment_method"]})
    assert (done.status, done.setup_intent.payment_method.customer) == ("complete", customer)
    assert api.customers.retrieve(customer).invoice_settings.default_payment_method is None


def test_subscription_checkout_creates_customer_and_subscription(sim, api):
    params = {
        "mode": "subscription",
        "line_items": [{"price": sim.create_price(1000), "quantity": 2}],
        "subscription_data": {"metadata": {"ours": "42"}},
    }
    completed, abandoned = (api.checkout.sessions.create(params).id for _ in range(2))
    session = sim.complete_checkout(completed)
    assert sim.subscription(session["subscription"])["metadata"] == {"ours": "42"}
    assert sim.invoice(session["invoice"])["amount_paid"] == 2000
    sim.advance(DAY)
    assert api.checkout.sessions.retrieve(abandoned).status == "expired"


def test_customers_on_a_test_clock_follow_it_alone(sim, api):
    clocks = api.test_helpers.test_clocks
    clock = clocks.create({"frozen_time": unix(6)})
    ordinary = subscribe(sim)
    frozen = sim.subscribe(sim.create_customer(test_clock=clock.id), sim.create_price(1000))
    with pytest.raises(stripe.InvalidRequestError, match="two billing intervals"):
        clocks.advance(clock.id, {"frozen_time": unix(8, 2)})
    assert clocks.advance(clock.id, {"frozen_time": unix(7, 2)}).status == "advancing"
    assert clocks.retrieve(clock.id).status == "ready"
    assert period(sim, ordinary) == (unix(1), unix(2))
    sim.advance_to(at(12))
    assert period(sim, frozen) == (unix(7), unix(8))
    clocks.delete(clock.id)
    with pytest.raises(stripe.InvalidRequestError, match="No such subscription"):
        api.subscriptions.retrieve(frozen)
