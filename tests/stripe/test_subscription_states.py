"""Only what took effect in Stripe changes terms or ownership, and what is unknown is blocked."""

import json
from datetime import timedelta

import pytest

from onerater.audit.run import audit
from onerater.stripe_sync.reconcile import reconcile
from onerater.subscriptions.views import get_subscription
from onerater.usage.so_far import usage_so_far
from tests.books import at, plan
from tests.stripe.test_moves import NAME, billed, run_to

ALLOWANCE = 'model = "unit", price = "0.01", included = {}'


def set_card(books, stripe_id, card):
    books.sim.set_card(books.sim.subscription(stripe_id)["customer"], card)


def terms(books):
    return [(t.starts_at, t.plan, t.seats) for t in get_subscription(books.engine, NAME).terms]


def ask_to_upgrade(books, stripe_id, behavior="pending_if_incomplete", **change):
    """On 10 April, with a card that is declined."""
    books.move_to("2026-04-10")
    set_card(books, stripe_id, "declining")
    books.change_in_stripe(
        stripe_id, payment_behavior=behavior, proration_behavior="always_invoice", **change
    )
    set_card(books, stripe_id, "good")


@pytest.fixture
def two_plans(books):
    books.sim.create_price(2000, id="price_plus")
    books.sim.create_price(20_000, interval="year", id="price_annual")
    books.catalog(
        plan(envelopes="0.01"),
        plan("plus", envelopes=ALLOWANCE.format(1_000_000)),
        plan("annual", interval="year", envelopes="0.002"),
    )
    return books.subscribe_in_stripe()


@pytest.mark.parametrize("is_deaf", [False, True])
@pytest.mark.parametrize(
    ("change", "used", "owed"),
    [
        ({"price": "price_plus"}, 5000, "50.00"),
        ({"price": "price_annual", "billing_cycle_anchor": {"type": "now"}}, 10_000, "100.00"),
        ({"seats": 5}, 5000, "50.00"),
    ],
)
def test_an_upgrade_that_is_never_paid_changes_nothing(
    books, two_plans, is_deaf, change, used, owed
):
    books.is_deaf = is_deaf
    ask_to_upgrade(books, two_plans, **change)
    books.move_to("2026-04-20")
    books.use(used, "2026-04-20")
    books.work("2026-05-01T00:10:00Z")
    books.is_deaf = False
    books.work("2026-05-02")
    books.reconcile()
    assert (books.usage_in_stripe(), terms(books)) == ([owed], [(at("2026-04-01"), "team", 1)])
    books.assert_sound()


def test_an_upgrade_that_is_paid_later_counts_from_its_payment(books, two_plans):
    ask_to_upgrade(books, two_plans, price="price_plus")
    books.move_to("2026-04-10T09:00:00Z")
    books.in_stripe("POST", f"/v1/invoices/{books.sim.invoices()[-1]['id']}/pay")
    assert terms(books)[1:] == [(at("2026-04-10T09:00:00Z"), "plus", 1)]


def test_a_failed_upgrade_does_not_date_the_one_that_succeeds(books, two_plans):
    ask_to_upgrade(books, two_plans, price="price_plus")
    books.move_to("2026-04-20")
    books.change_in_stripe(two_plans, price="price_plus")
    assert terms(books)[1:] == [(at("2026-04-20"), "plus", 1)]


def test_an_unpaid_upgrade_that_stripe_applied_counts_though_its_events_are_gone(books, two_plans):
    books.reconcile()
    books.is_deaf = True
    ask_to_upgrade(books, two_plans, "allow_incomplete", price="price_plus")
    books.move_to("2026-05-20")
    books.reconcile()
    assert terms(books)[1:] == [(at("2026-04-10"), "plus", 1)]


def test_an_abandoned_checkout_tagged_with_one_of_ours_leaves_it_ours(books):
    books.subscribe(seats=10)
    books.sweep("2026-04-12")
    books.subscribe_in_stripe(seats=10, payment_behavior="default_incomplete")
    books.reconcile()
    run_to(books, "2026-06-02")
    assert billed(books) == [("onerater", "100.00")] * 3
    books.assert_sound()


@pytest.mark.parametrize("is_deaf", [False, True])
def test_an_abandoned_checkout_before_a_paid_one_gives_no_allowance(books, is_deaf):
    books.catalog(plan(envelopes=ALLOWANCE.format(1000)))
    books.reconcile()
    books.is_deaf = is_deaf
    books.subscribe_in_stripe(card="declining")
    books.move_to("2026-04-01T01:00:00Z")
    books.subscribe_in_stripe()
    books.reconcile()
    books.is_deaf = False
    books.use(1000, "2026-04-01T01:00:00Z")
    books.work("2026-04-20")
    books.use(1000, "2026-04-20")
    books.work("2026-05-02")
    assert books.usage_in_stripe() == ["10.00"]
    books.assert_sound()


def test_a_checkout_that_is_paid_hours_later_is_followed_from_its_start(books):
    stripe_id = books.subscribe_in_stripe(card="declining")
    books.use(700, "2026-04-01")
    books.move_to("2026-04-01T09:00:00Z")
    set_card(books, stripe_id, "good")
    books.in_stripe("POST", f"/v1/invoices/{books.sim.invoices()[-1]['id']}/pay")
    books.work("2026-05-02")
    assert books.totals() == ["10.00", "17.00"]
    books.assert_sound()


def test_a_billing_date_put_off_for_months_gives_each_month_its_allowance(books):
    books.catalog(plan(envelopes=ALLOWANCE.format(100)))
    stripe_id = books.subscribe_in_stripe()
    books.move_to("2026-04-20")
    books.change_in_stripe(stripe_id, trial_end=at("2026-06-20"), proration_behavior="none")
    for day in ("2026-05-01", "2026-06-01"):
        books.work(day)
        books.use(400, day)
    assert get_subscription(books.engine, NAME).trial_end is None
    books.work("2026-06-21")
    assert books.usage_in_stripe() == ["3.00", "3.00"]
    books.assert_sound()


def test_a_moved_billing_date_is_known_from_its_invoice_alone(books):
    books.catalog(plan(envelopes=ALLOWANCE.format(100)))
    stripe_id = books.subscribe_in_stripe()
    books.move_to("2026-04-20")
    books.is_deaf = True
    books.change_in_stripe(stripe_id, trial_end=at("2026-06-05"), proration_behavior="none")
    books.is_deaf = False
    [created] = books.sim.events("invoice.created")[-1:]
    body = json.dumps(created).encode()
    assert books.receive(body, books.sim.sign(body)) == 200
    # Counted back from 5 June, these are in two periods.
    for day in ("2026-05-01", "2026-05-10"):
        books.move_to(day)
        books.use(400, day)
    books.work("2026-06-06")
    assert books.usage_in_stripe() == ["3.00", "3.00"]


@pytest.mark.parametrize("is_paused", [False, True])
def test_usage_so_far_looks_past_the_last_period_that_stripe_has_told_of(books, is_paused):
    books.catalog(plan(envelopes=ALLOWANCE.format(100)))
    stripe_id = books.subscribe_in_stripe()
    books.use(300, "2026-04-01")
    if is_paused:
        books.in_stripe("POST", f"/v1/subscriptions/{stripe_id}/pause", type="subscription")
    books.is_deaf = True
    books.move_to("2026-05-03")
    books.use(500, "2026-05-02")
    lines = usage_so_far(books.engine, NAME).lines
    assert [(line.period_end, line.amount) for line in lines] == [
        (at("2026-05-01"), "2.00"),
        (at("2026-06-01"), "4.00"),
    ]


def test_a_first_trial_that_is_extended_stays_free(books):
    stripe_id = books.subscribe_in_stripe(trial_period_days=14)
    books.move_to("2026-04-10")
    books.change_in_stripe(stripe_id, trial_end=at("2026-04-25"))
    books.move_to("2026-04-24")
    books.use(400, "2026-04-24")
    books.work("2026-05-26")
    assert books.usage_in_stripe() == []


@pytest.mark.parametrize(
    ("mode", "seat_price", "trial_days", "owed"),
    [
        ("flexible", 1000, 14, ["5.00", "7.00"]),
        ("flexible", 1000, 30, ["5.00", "7.00"]),
        ("flexible", 0, 14, ["5.00", "7.00"]),
        ("flexible", 0, None, ["8.00", "7.00"]),
        ("classic", 1000, 14, ["5.00", "7.00"]),
    ],
)
def test_only_the_first_trial_is_free_though_we_hear_of_it_after_a_second(
    books, mode, seat_price, trial_days, owed
):
    books.sim.create_price(seat_price, id="price_solo")
    books.catalog(plan("solo", envelopes="0.01"))
    books.reconcile()
    books.is_deaf = True
    trial = {"trial_period_days": trial_days} if trial_days else {}
    stripe_id = books.subscribe_in_stripe(price="price_solo", billing_mode={"type": mode}, **trial)
    paid_day = "2026-05-02" if trial_days == 30 else "2026-04-20"
    books.move_to("2026-05-05")
    books.is_deaf = False
    books.change_in_stripe(stripe_id, trial_end=at("2026-05-25"), proration_behavior="none")
    for used, day in ((300, "2026-04-02"), (500, paid_day), (700, "2026-05-05")):
        books.use(used, day)
    books.work("2026-05-26")
    assert books.usage_in_stripe() == owed
    books.assert_sound()


def test_a_free_part_of_a_month_before_the_first_billing_day_is_no_trial(books):
    books.sim.create_price(0, id="price_solo")
    books.catalog(plan("solo", envelopes="0.01"))
    books.reconcile()
    books.is_deaf = True
    stripe_id = books.subscribe_in_stripe(price="price_solo", billing_cycle_anchor=at("2026-04-15"))
    books.move_to("2026-04-20")
    books.is_deaf = False
    books.change_in_stripe(stripe_id, trial_end=at("2026-05-10"), proration_behavior="none")
    books.use(300, "2026-04-02")
    books.work("2026-05-11")
    assert books.usage_in_stripe() == ["3.00"]


def test_a_billing_date_moved_before_we_connect_is_not_taken_for_the_first_trial(books):
    books.is_deaf = True
    stripe_id = books.subscribe_in_stripe(billing_mode={"type": "classic"}, trial_period_days=14)
    books.move_to("2026-06-05")
    books.change_in_stripe(stripe_id, trial_end=at("2026-06-25"), proration_behavior="none")
    books.move_to("2026-06-10")
    books.is_deaf = False
    books.reconcile()
    books.use(700, "2026-06-10")
    books.work("2026-06-26")
    assert books.usage_in_stripe() == ["7.00"]
    books.assert_sound()


@pytest.mark.parametrize("anchor", ["now", "unchanged"])
@pytest.mark.parametrize("is_paid", [True, False])
def test_periods_close_during_a_pause_and_go_on_after_it(books, anchor, is_paid):
    stripe_id = books.subscribe_in_stripe()
    books.move_to("2026-04-10")
    books.in_stripe("POST", f"/v1/subscriptions/{stripe_id}/pause")
    books.use(300, "2026-04-10")
    books.work("2026-05-10")
    books.use(500, "2026-05-10")
    resume = {"billing_cycle_anchor": {"type": anchor}}
    books.in_stripe("POST", f"/v1/subscriptions/{stripe_id}/resume", **resume)
    if is_paid:
        books.in_stripe("POST", f"/v1/invoices/{books.sim.invoices()[-1]['id']}/pay")
    books.work("2026-05-20")
    books.use(700, "2026-05-20")
    books.work("2026-06-11")
    books.work("2026-06-12")
    ends = [end.strftime("%m-%d") for (end,) in books.sql("SELECT period_end FROM usage_periods")]
    is_restarted = is_paid and anchor == "now"
    assert sorted(ends) == (["05-01", "05-10", "06-10"] if is_restarted else ["05-01", "06-01"])
    assert books.billed("usage") == 15
    books.assert_sound()


@pytest.fixture
def two_products(books):
    books.sim.create_price(1800, id="price_sms")
    books.catalog(plan(envelopes="0.01"), plan("sms", calls="50.00"))
    stripe_id = books.subscribe_in_stripe(seats=10)
    books.change_in_stripe(stripe_id, items=[{"price": "price_sms"}], proration_behavior="none")
    return stripe_id


def test_each_product_on_a_subscription_has_its_usage_billed(books, two_products):
    books.use(5000, "2026-04-01")
    books.use(1, "2026-04-01", "calls")
    books.work("2026-05-02")
    assert books.totals()[-1] == "218.00"
    books.assert_sound()


def test_a_proration_of_one_product_does_not_take_the_other_away(books, two_products):
    books.move_to("2026-04-10")
    books.change_in_stripe(two_products, seats=12, proration_behavior="always_invoice")
    books.use(1, "2026-04-10", "calls")
    books.work("2026-05-02")
    assert books.sql("SELECT DISTINCT plan, extra_plans FROM terms") == [("team", ["sms"])]
    assert books.usage_in_stripe() == ["50.00"]


def test_a_second_product_that_the_catalog_names_later_has_its_usage_billed(books):
    stripe_id = books.subscribe_in_stripe()
    add_on = [{"price": books.sim.create_price(1800, id="price_sms")}]
    books.change_in_stripe(stripe_id, items=add_on, proration_behavior="none")
    books.use(1, "2026-04-01", "calls")
    books.work("2026-04-10")
    books.catalog(plan(envelopes="0.01"), plan("sms", calls="50.00"))
    books.work()
    books.work("2026-05-02")
    assert books.usage_in_stripe() == ["50.00"]
    books.assert_sound()


def test_a_subscriber_in_a_second_currency_is_billed_once_the_plan_is_sold_in_it(books):
    books.sim.create_price(1000, id="price_pro", currency_options={"usd": {"unit_amount": 1200}})
    in_euros = plan("pro", envelopes="0.01")
    books.catalog(in_euros)
    books.subscribe_in_stripe(price="price_pro", currency="usd")
    books.use(500, "2026-04-01")
    books.work("2026-05-02")
    assert "currencies.USD" in books.findings()["stripe_usage_held"].cause
    usage = 'usage.envelopes = { model = "unit", price = "0.02" }'
    books.catalog(f'{in_euros}[plans.pro.currencies.USD]\nseat_price = "12.00"\n{usage}\n')
    books.work("2026-06-02")
    assert (books.usage_in_stripe(), books.invoices()[-1].currency) == (["10.00"], "USD")
    books.assert_sound()


@pytest.mark.parametrize(
    ("field", "unknown", "known"),
    [
        ("status", "frozen", "active"),
        ("collection_method", "barter", "charge_automatically"),
        ("pause_collection", {"behavior": "defer"}, None),
        ("managed_payments", {"enabled": True}, None),
        ("status", "trialing", "active"),
    ],
)
def test_what_is_unknown_blocks_the_subscription_until_it_is_gone(books, field, unknown, known):
    stripe_id = books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.sim.override(stripe_id, **{field: unknown})
    books.work("2026-05-02")
    assert field in books.findings()["stripe_subscription_held"].cause
    assert (books.usage_in_stripe(), audit(books.engine).violations) == ([], [])
    books.sim.override(stripe_id, **{field: known})
    books.work("2026-06-02")
    assert books.usage_in_stripe() == ["7.00"]
    books.assert_sound()


def test_one_whose_status_is_unknown_takes_nothing_from_us(books):
    books.subscribe()
    books.is_deaf = True
    stripe_id = books.subscribe_in_stripe()
    books.sim.override(stripe_id, status="awaiting_approval")
    assert stripe_id in reconcile(books.engine).failures
    assert "awaiting_approval" in books.findings()["stripe_unusable"].cause
    assert get_subscription(books.engine, NAME).rater == "onerater"


def test_a_renewal_that_never_comes_is_a_finding(books):
    stripe_id = books.subscribe_in_stripe()
    stuck = books.sim.subscription(stripe_id)["items"]
    books.is_deaf = True
    books.sim.override(stripe_id, items=stuck)
    books.work("2026-05-02")
    assert books.findings() == {}
    books.work("2026-05-06")
    assert "not renewed on 2026-05-01" in books.findings()["stripe_subscription_held"].cause


@pytest.mark.parametrize(
    "stripe_books",
    [{"events_dated_by_test_clock": True}, {"events_dated_by_test_clock": False}],
    indirect=True,
)
@pytest.mark.parametrize("start", ["2026-01-01", "2026-04-01"])
def test_on_a_test_clock_a_plan_change_is_dated_by_that_clock(books, start):
    books.sim.create_price(2000, id="price_plus")
    books.catalog(plan(envelopes="0.01"), plan("plus", envelopes="0.002"))
    clock = books.sim.create_clock(start := at(start))
    customer = books.sim.create_customer(test_clock=clock)
    stripe_id = books.subscribe_in_stripe(stripe_customer=customer)
    books.use(10_000, start.isoformat())
    books.sim.advance(timedelta(minutes=5))
    books.sim.advance_clock(clock, changed := start + timedelta(days=40))
    books.change_in_stripe(stripe_id, price="price_plus", proration_behavior="none")
    books.work()
    books.sim.advance_clock(clock, start + timedelta(days=70))
    books.work()
    assert terms(books) == [(start, "team", 1), (changed, "plus", 1)]
    assert [str(amount) for (amount,) in books.sql("SELECT amount FROM measurements")] == ["100.00"]
