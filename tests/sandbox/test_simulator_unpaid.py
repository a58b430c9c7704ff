"""What is asked for and what takes effect: unpaid starts and changes, pauses and schedules."""

import pytest
import stripe

from tests.sandbox.scenes import DAY, HOUR, amounts, at, latest, period, subscribe, unix


def state(sim, subscription):
    shown = sim.subscription(subscription)
    return shown["status"], shown["quantity"]


def upgrade_unpaid(sim, behavior):
    """On 11 January, from one seat to two, with a card that has begun to decline."""
    subscription = subscribe(sim)
    shown = sim.subscription(subscription)
    sim.set_card(shown["customer"], "declining")
    sim.advance_to(at(1, 11))
    change = {
        "items": [{"id": shown["items"]["data"][0]["id"], "quantity": 2}],
        "payment_behavior": behavior,
        "proration_behavior": "always_invoice",
    }
    sim.client.v1.subscriptions.update(subscription, change)
    sim.set_card(shown["customer"], "good")
    return subscription


@pytest.mark.parametrize(("off_session", "status"), [(False, "incomplete"), (True, "active")])
def test_a_card_that_authenticates_pays_only_off_session(sim, off_session, status):
    subscription = subscribe(sim, "authenticating", off_session=off_session)
    assert state(sim, subscription) == (status, 1)
    assert len(sim.events("invoice.payment_action_required")) == (not off_session)


def test_an_incomplete_subscription_cannot_change_and_expires_when_cancelled(sim, api):
    subscription = subscribe(sim, payment_behavior="default_incomplete")
    with pytest.raises(stripe.InvalidRequestError, match="incomplete"):
        api.subscriptions.update(subscription, {"cancel_at_period_end": True})
    assert api.subscriptions.cancel(subscription).status == "incomplete_expired"
    assert latest(sim, subscription)["status"] == "void"


def test_a_pending_update_that_is_never_paid_changes_nothing(sim):
    subscription = upgrade_unpaid(sim, "pending_if_incomplete")
    pending = sim.subscription(subscription)["pending_update"]
    assert (pending["subscription_items"][0]["quantity"], pending["expires_at"]) == (
        2,
        unix(1, 11, 23),
    )
    assert state(sim, subscription) == ("active", 1)
    sim.advance_to(at(2))
    assert [(each["status"], amounts(each)) for each in sim.invoices()[1:]] == [
        ("void", [-2100, 4200]),
        ("draft", [3100]),
    ]
    assert sim.subscription(subscription)["pending_update"] is None
    assert len(sim.events("customer.subscription.pending_update_expired")) == 1


def test_a_pending_update_takes_effect_when_paid(sim, api):
    subscription = upgrade_unpaid(sim, "pending_if_incomplete")
    sim.advance(HOUR)
    api.invoices.pay(latest(sim, subscription)["id"])
    [applied] = sim.events("customer.subscription.pending_update_applied")
    assert (applied["created"], state(sim, subscription)) == (unix(1, 11, 1), ("active", 2))
    sim.advance_to(at(2))
    assert amounts(latest(sim, subscription)) == [6200]


@pytest.mark.parametrize("behavior", ["allow_incomplete", "default_incomplete"])
def test_any_other_unpaid_update_takes_effect(sim, behavior):
    assert state(sim, upgrade_unpaid(sim, behavior)) == ("past_due", 2)


def test_an_update_that_must_be_paid_leaves_no_trace(sim, api):
    with pytest.raises(stripe.CardError):
        upgrade_unpaid(sim, "error_if_incomplete")
    assert (len(sim.invoices()), api.invoice_items.list().data) == (1, [])
    assert api.subscriptions.list().data[0]["items"].data[0].quantity == 1


def test_a_pause_stops_the_period_and_a_resumption_must_be_paid(sim, api):
    subscription = subscribe(sim)
    sim.advance_to(at(1, 22))
    paused = api.subscriptions.pause(subscription)
    assert paused.status_details.paused.subscription.type == "pause_requested"
    sim.advance_to(at(3, 10))
    assert (len(sim.invoices()), period(sim, subscription)) == (1, (unix(1), unix(2)))
    api.subscriptions.resume(subscription, {"payment_behavior": "resume_on_payment_success"})
    assert (state(sim, subscription), amounts(sim.invoices()[1])) == (("active", 1), [-1000, 3100])
    sim.advance_to(at(4, 10))
    assert (len(sim.invoices()), period(sim, subscription)) == (3, (unix(4, 10), unix(5, 10)))


def test_a_resumption_that_nobody_pays_is_voided(sim, api):
    subscription = subscribe(sim)
    sim.advance_to(at(1, 22))
    api.subscriptions.pause(subscription)
    api.subscriptions.resume(subscription)
    sim.advance(DAY)
    assert (state(sim, subscription), latest(sim, subscription)["status"]) == (
        ("paused", 1),
        "void",
    )


def test_an_account_can_pause_after_the_last_failed_payment(make_sim):
    sim = make_sim(after_failed_payments="paused")
    subscription = subscribe(sim)
    sim.set_card(sim.subscription(subscription)["customer"], "declining")
    sim.advance_to(at(4, 2))
    assert state(sim, subscription) == ("paused", 1)
    assert [invoice["status"] for invoice in sim.invoices()] == ["paid", "open"]


def test_a_trial_on_a_paying_subscription_moves_its_billing_date(sim, api):
    subscription = subscribe(sim)
    sim.advance_to(at(1, 20))
    api.subscriptions.update(subscription, {"trial_end": unix(2, 15), "proration_behavior": "none"})
    assert state(sim, subscription) == ("trialing", 1)
    sim.advance_to(at(2, 15))
    assert [invoice["total"] for invoice in sim.invoices()] == [3100, 0, 3100]


@pytest.mark.parametrize(("mode", "start"), [("classic", unix(1)), ("flexible", unix(1, 20))])
def test_a_second_trial_keeps_the_start_of_the_first_only_in_classic_mode(sim, api, mode, start):
    subscription = subscribe(sim, billing_mode={"type": mode}, trial_period_days=7)
    sim.advance_to(at(1, 20))
    assert api.subscriptions.update(subscription, {"trial_end": unix(2, 15)}).trial_start == start


def scheduled(sim, change_at, **params):
    """One seat, and from `change_at` two for a month."""
    subscription, schedules = subscribe(sim), sim.client.v1.subscription_schedules
    schedule = schedules.create({"from_subscription": subscription})
    item = {"price": schedule.phases[0]["items"][0].price}
    phases = [
        {"items": [item], "start_date": unix(1), "end_date": change_at},
        {"items": [item | {"quantity": 2}]},
    ]
    schedules.update(schedule.id, {"phases": phases, **params})
    return subscription, schedule.id


@pytest.mark.parametrize(
    ("change_at", "renewal"), [(unix(2), [6200]), (unix(1, 11), [-2100, 4200, 6200])]
)
def test_a_schedule_changes_the_terms_and_then_lets_go(sim, api, change_at, renewal):
    subscription, schedule = scheduled(sim, change_at)
    sim.advance_to(at(2))
    assert amounts(latest(sim, subscription)) == renewal
    sim.advance_to(at(3))
    assert api.subscription_schedules.retrieve(schedule).status == "released"
    assert (sim.subscription(subscription)["schedule"], state(sim, subscription)) == (
        None,
        ("active", 2),
    )


def test_a_schedule_shows_its_cancellation_only_in_its_last_phase(sim, api):
    subscription, schedule = scheduled(sim, unix(2), end_behavior="cancel")
    assert sim.subscription(subscription)["cancel_at"] is None
    sim.advance_to(at(4))
    assert (sim.subscription(subscription)["ended_at"], len(sim.invoices())) == (unix(3), 2)
    assert api.subscription_schedules.retrieve(schedule).status == "completed"


def test_a_schedule_must_be_released_before_a_cancellation_is_set(sim, api):
    subscription, schedule = scheduled(sim, unix(2))
    with pytest.raises(stripe.InvalidRequestError, match=schedule):
        api.subscriptions.update(subscription, {"cancel_at": unix(3)})
    api.subscription_schedules.release(schedule)
    api.subscriptions.update(subscription, {"cancel_at": unix(3)})
    sim.advance_to(at(2))
    assert amounts(latest(sim, subscription)) == [3100]


def test_a_schedule_can_start_a_subscription_whose_first_invoice_is_a_draft(sim, api):
    phase = {"items": [{"price": sim.create_price(1000)}], "metadata": {"plan": "team"}}
    api.subscription_schedules.create(
        {"customer": sim.create_customer(), "start_date": unix(1, 15), "phases": [phase]}
    )
    sim.advance_to(at(1, 15))
    [subscription], [invoice] = api.subscriptions.list().data, sim.invoices()
    assert (subscription.status, subscription.metadata["plan"]) == ("active", "team")
    assert (invoice["status"], invoice["total"]) == ("draft", 1000)
