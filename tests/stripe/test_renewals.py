"""Seats from Stripe and usage from us, on one invoice, however the renewal differs."""

import pytest

from onerater.usage.ingest import record_events
from tests.books import METERS, at, plan
from tests.stripe_books import either_way


@either_way
def test_the_may_renewal_has_usage_for_april_and_seats_for_may(books):
    books.subscribe_in_stripe(seats=10)
    books.use(700, "2026-04-01")
    books.move_to("2026-05-02")

    first, renewal = books.invoices()
    assert (first.total, renewal.total) == ("100.00", "107.00")
    assert (renewal.issuer, renewal.status, renewal.amount_due) == ("stripe", "paid", "0.00")
    assert [(x.kind, x.rater, x.quantity, x.period_start, x.period_end) for x in renewal.lines] == [
        ("subscription", "stripe", "10", at("2026-05-01"), at("2026-06-01")),
        ("usage", "onerater", "700", at("2026-04-01"), at("2026-05-01")),
    ]
    [flags] = books.sql("SELECT stripe_item_id, invoiced_on FROM measurements")
    assert flags.stripe_item_id.startswith("ii_") and flags.invoiced_on
    assert books.sweep().invoices == 0
    books.assert_sound()


@pytest.mark.parametrize("first", ["invoice.created", "customer.subscription.updated"])
def test_a_renewal_draft_costs_one_call_whichever_webhook_is_first(books, first):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.sim.manual_webhooks = True
    books.move_to("2026-05-01")
    for delivery in sorted(books.sim.pending_deliveries(), key=lambda d: d.type != first):
        books.sim.calls.clear()
        assert books.sim.deliver(delivery) == 200
        if delivery.type == "invoice.created":
            assert books.sim.calls == {"POST /v1/invoices/{id}/add_lines": 1}
    assert books.usage_in_stripe() == ["7.00"]


@either_way
def test_twelve_lines_are_all_marked_invoiced(stripe_books):
    books, names = stripe_books, [f"meter{n}" for n in range(12)]
    meters = "[meters]\n" + "".join(f'{name} = {{ aggregation = "sum" }}\n' for name in names)
    books.catalog(plan(**dict.fromkeys(names, "1.00")), meters=meters)
    books.subscribe_in_stripe()
    for name in names:
        books.use(1, "2026-04-01", name)
    books.move_to("2026-05-02")
    [counts] = books.sql("SELECT count(invoiced_on) a, count(stripe_item_id) b FROM measurements")
    assert (tuple(counts), books.totals()) == ((12, 12), ["10.00", "22.00"])


def test_past_250_lines_the_rest_wait_for_the_next_invoice(stripe_books):
    books, names = stripe_books, [f"meter{n}" for n in range(255)]
    meters = "[meters]\n" + "".join(f'{name} = {{ aggregation = "sum" }}\n' for name in names)
    books.catalog(plan(**dict.fromkeys(names, "1.00")), meters=meters)
    books.subscribe_in_stripe()
    event = {"customer": "acme", "time": "2026-04-01", "value": 1}
    record_events(books.engine, [{**event, "id": name, "meter": name} for name in names])
    books.move_to("2026-06-02")
    assert books.totals() == ["10.00", "260.00", "15.00"]
    assert books.sim.calls["POST /v1/invoices/{id}/add_lines"] == 6


@either_way
def test_a_missed_draft_makes_usage_one_invoice_late(books):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.sim.manual_webhooks = True
    books.move_to("2026-05-05")
    books.sim.manual_webhooks = False
    books.move_to("2026-06-02")
    assert books.totals() == ["10.00", "10.00", "17.00"]
    assert books.lines("usage")[0].period_start == at("2026-04-01")
    books.assert_sound()


@either_way
def test_the_worker_finds_a_draft_that_no_webhook_announced(books):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.is_deaf = True
    books.work("2026-05-01T00:06:00Z")
    books.work("2026-05-01T01:30:00Z")
    assert books.totals() == ["10.00", "17.00"]
    books.assert_sound()


@either_way
def test_a_one_off_invoice_takes_no_usage(books):
    customer = books.sim.subscription(books.subscribe_in_stripe())["customer"]
    books.use(1500, "2026-04-01")
    books.move_to("2026-04-20")
    books.in_stripe("POST", "/v1/invoiceitems", customer=customer, amount=20000, currency="eur")
    invoice = books.in_stripe(
        "POST", "/v1/invoices", customer=customer, pending_invoice_items_behavior="include"
    )
    books.in_stripe("POST", f"/v1/invoices/{invoice['id']}/pay")
    books.move_to("2026-05-02")
    assert books.totals() == ["10.00", "200.00", "25.00"]
    books.assert_sound()


@pytest.mark.parametrize(("more", "total"), [("", "25.00"), ("discountable = true", "15.00")])
def test_a_coupon_halves_usage_only_if_the_plan_says_so(stripe_books, more, total):
    books = stripe_books
    books.catalog(plan(envelopes="0.01", more=more))
    coupon = books.sim.request("POST", "/v1/coupons", percent_off=50, duration="forever")
    books.subscribe_in_stripe(discounts=[{"coupon": coupon["id"]}])
    books.use(2000, "2026-04-01")
    books.move_to("2026-05-02")
    assert books.totals() == ["5.00", total]
    books.assert_sound()


def test_nothing_is_sent_to_a_draft_in_yen(stripe_books):
    books = stripe_books
    books.catalog(plan("yen", envelopes="0.01"))
    books.subscribe_in_stripe(price=books.sim.create_price(1000, "jpy", id="price_yen"))
    books.use(1250, "2026-04-01")
    books.move_to("2026-05-02")
    assert books.usage_in_stripe() == []
    assert "JPY" in books.findings()["stripe_usage_held"].cause


@pytest.mark.parametrize(("currency", "sent"), [("KWD", 12340), ("ISK", 1200), ("JPY", 12)])
def test_amounts_are_rounded_to_stripes_step_and_sent_in_its_units(stripe_books, currency, sent):
    books = stripe_books
    books.catalog(plan("far", seat_price=None, currency=currency, envelopes="0.001"))
    books.subscribe_in_stripe(price=books.sim.create_price(1000, currency.lower(), id="price_far"))
    books.use(12344, "2026-04-01")
    books.move_to("2026-05-02")
    assert books.sim.invoices()[-1]["lines"]["data"][-1]["amount"] == sent
    books.assert_sound()


@either_way
@pytest.mark.parametrize("is_inclusive", [False, True])
def test_usage_is_taxed_like_the_seats_and_blocked_if_that_is_inclusive(books, is_inclusive):
    rate = books.sim.request(
        "POST", "/v1/tax_rates", display_name="VAT", percentage=20, inclusive=is_inclusive
    )
    stripe_id = books.subscribe_in_stripe(
        items=[{"price": "price_team", "tax_rates": [rate["id"]]}]
    )
    books.use(1000, "2026-04-01")
    books.move_to("2026-05-02")
    if is_inclusive:
        assert books.usage_in_stripe() == []
        assert books.findings()["stripe_usage_not_sent"].amount == 10
        item = books.sim.subscription(stripe_id)["items"]["data"][0]
        books.change_in_stripe(stripe_id, items=[{"id": item["id"], "tax_rates": ""}])
        books.move_to("2026-06-02")
    assert books.totals()[-1] == ("20.00" if is_inclusive else "24.00")
    books.assert_sound()


@either_way
def test_trial_usage_is_free(books):
    books.subscribe_in_stripe(trial_period_days=14)
    books.move_to("2026-04-20")
    books.use(500, "2026-04-14T23:59:59Z")
    books.use(300, "2026-04-15")
    books.move_to("2026-05-16")
    assert books.totals() == ["0.00", "10.00", "13.00"]
    books.assert_sound()


@either_way
def test_a_billing_date_moved_with_a_trial_frees_no_usage(books):
    stripe_id = books.subscribe_in_stripe()
    books.move_to("2026-04-10")
    books.use(500, "2026-04-05")
    books.change_in_stripe(stripe_id, trial_end=at("2026-04-20"), proration_behavior="none")
    books.use(300, "2026-04-10")
    books.move_to("2026-05-21")
    assert books.amounts("usage") == ["5.00", "3.00"]
    books.assert_sound()


@either_way
def test_cancelling_at_once_brings_one_final_invoice_that_is_collected(stripe_books):
    books = stripe_books
    books.catalog(plan(envelopes="0.05"))
    stripe_id = books.subscribe_in_stripe()
    books.move_to("2026-04-10T15:00:00Z")
    books.use(400, "2026-04-10T14:59:00Z")
    books.use(5, "2026-04-10T15:00:00Z")
    books.cancel_in_stripe(stripe_id)
    books.work()
    books.work("2026-04-11")
    assert [(i.total, i.status) for i in books.invoices()] == [("10.00", "paid"), ("20.00", "paid")]
    assert books.sim.invoices()[-1]["amount_paid"] == 2000
    assert len(books.sql("SELECT id FROM parked_events")) == 1

    books.use(160, "2026-04-09")
    books.work()
    books.work("2026-04-12")
    assert books.totals() == ["10.00", "20.00", "8.00"]
    books.assert_sound()


@either_way
def test_an_end_at_the_periods_end_bills_only_the_overage(books):
    stripe_id = books.subscribe_in_stripe(seats=5)
    books.use(700, "2026-04-01")
    books.change_in_stripe(stripe_id, cancel_at_period_end=True)
    books.work("2026-05-01T00:05:00Z")
    books.work("2026-05-02")
    charged = [(i.total, i.status) for i in books.invoices() if i.total != "0.00"]
    assert charged == [("50.00", "paid"), ("7.00", "paid")]
    books.assert_sound()


def test_a_usage_invoice_is_collected_and_taxed_like_its_subscription(books):
    rate = books.sim.request(
        "POST", "/v1/tax_rates", display_name="VAT", percentage=20, inclusive=False
    )
    terms = {"collection_method": "send_invoice", "days_until_due": 14}
    stripe_id = books.subscribe_in_stripe(default_tax_rates=[rate["id"]], **terms)
    customer = books.sim.subscription(stripe_id)["customer"]
    books.use(1000, "2026-04-01")
    books.move_to("2026-04-10")
    books.cancel_in_stripe(stripe_id)
    books.in_stripe("POST", "/v1/invoiceitems", customer=customer, amount=999, currency="eur")
    books.work()
    final = books.invoices()[-1]
    assert (final.total, final.status, str(final.due_date)) == ("12.00", "open", "2026-04-24")


@either_way
def test_a_yearly_fee_has_monthly_usage_counted_from_stripes_anchor(stripe_books):
    books = stripe_books
    more = 'usage_interval = "month"'
    books.catalog(plan("yearly", interval="year", more=more, envelopes="0.01"))
    books.move_to("2026-05-31")
    books.subscribe_in_stripe(
        price=books.sim.create_price(10000, interval="year", id="price_yearly")
    )
    books.use(100, "2026-05-31")
    books.work("2026-06-30")
    books.use(200, "2026-06-30")
    books.work("2026-07-31")
    books.work("2027-05-30")
    books.use(300, "2027-05-30")
    books.work("2027-05-31")
    books.work("2027-06-01")
    assert books.totals() == ["100.00", "1.00", "2.00", "103.00"]
    ends = ["2026-06-30", "2026-07-31", "2027-05-31"]
    assert [line.period_end for line in books.lines("usage")] == list(map(at, ends))
    books.assert_sound()


@either_way
def test_usage_is_billed_while_past_due_and_unpaid(books):
    customer = books.sim.subscription(books.subscribe_in_stripe())["customer"]
    books.sim.set_card(customer, "declining")
    books.use(100, "2026-04-01")
    books.move_to("2026-05-02")
    assert books.sql("SELECT status FROM subscriptions")[0].status == "past_due"
    assert (books.invoices()[-1].status, books.invoices()[-1].amount_due) == ("open", "11.00")
    books.use(200, "2026-05-02")
    books.move_to("2026-06-02")
    assert books.sql("SELECT status FROM subscriptions")[0].status == "unpaid"
    assert books.usage_in_stripe() == ["1.00", "2.00"]


@either_way
@pytest.mark.parametrize("behavior", ["void", "mark_uncollectible", "keep_as_draft"])
def test_paused_collection_loses_no_usage(books, behavior):
    stripe_id = books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.change_in_stripe(stripe_id, pause_collection={"behavior": behavior})
    books.work("2026-05-01T00:10:00Z")
    books.work("2026-05-03")
    if behavior == "keep_as_draft":
        draft = books.findings()["stripe_draft_overdue"].subject
        books.in_stripe("POST", f"/v1/invoices/{draft}/pay")
    books.change_in_stripe(stripe_id, pause_collection="")
    books.work("2026-06-02")
    assert books.amounts("usage", status="paid") == ["7.00"] == books.usage_in_stripe()
    books.assert_sound()


def test_a_failed_finalisation_is_a_finding_until_it_is_mended(books):
    stripe_id = books.subscribe_in_stripe()
    customer = books.sim.subscription(stripe_id)["customer"]
    books.use(700, "2026-04-01")
    books.move_to("2026-04-10")
    books.sim.fail_finalization(customer)
    books.cancel_in_stripe(stripe_id)
    books.work()
    assert "location" in books.findings()["stripe_finalization_failed"].cause
    books.sim.allow_finalization(customer)
    books.work("2026-04-11")
    books.move_to("2026-04-12")
    assert [(i.total, i.status) for i in books.invoices()][1:] == [("7.00", "paid")]
    books.assert_sound()


@either_way
def test_a_plan_changed_in_stripe_prices_only_what_came_after(stripe_books):
    books = stripe_books
    books.catalog(plan(mailboxes="2.00"), plan("large", mailboxes="3.00"))
    stripe_id = books.subscribe_in_stripe()
    books.use(10, "2026-04-01", "mailboxes")
    books.move_to("2026-04-16")
    large = books.sim.create_price(2000, id="price_large")
    books.change_in_stripe(stripe_id, large, proration_behavior="always_invoice")
    books.use(12, "2026-04-20", "mailboxes")
    books.move_to("2026-05-02")
    assert books.totals() == ["10.00", "5.00", "46.00"]
    assert books.amounts("usage") == ["26.00"]
    books.assert_sound()


def test_a_change_of_seats_gives_no_second_allowance(stripe_books):
    books = stripe_books
    books.catalog(plan(envelopes='model = "unit", price = "1.00", included = 20'))
    stripe_id = books.subscribe_in_stripe()
    books.use(15, "2026-04-01")
    books.move_to("2026-04-16")
    books.change_in_stripe(stripe_id, seats=3)
    books.move_to("2026-05-02")
    assert books.amounts("usage") == ["0.00"]


@either_way
def test_an_anchor_reset_shortens_the_period_but_not_an_averages_divisor(stripe_books):
    books = stripe_books
    books.catalog(plan(gigabytes="1.00"))
    stripe_id = books.subscribe_in_stripe()
    books.use(90, "2026-04-01", "gigabytes")
    books.move_to("2026-04-11")
    books.change_in_stripe(stripe_id, billing_cycle_anchor={"type": "now"})
    books.move_to("2026-05-12")
    assert [(line.amount, line.period_end) for line in books.lines("usage")] == [
        ("30.00", at("2026-04-11")),
        ("90.00", at("2026-05-11")),
    ]
    books.assert_sound()


@either_way
def test_a_metered_price_blocks_usage_until_the_catalog_names_its_meter(stripe_books):
    books, team = stripe_books, plan(envelopes="0.01", calls="1.00")
    books.catalog(team)
    metered = books.sim.create_price(1, metered=True, id="price_metered")
    stripe_id = books.subscribe_in_stripe(items=[{"price": "price_team"}, {"price": metered}])
    books.use(700, "2026-04-01")
    books.use(None, "2026-04-01", "calls")
    books.sim.report_metered_usage(stripe_id, 700)
    books.move_to("2026-05-01T00:10:00Z")
    assert (books.usage_in_stripe(), list(books.findings())) == ([], ["stripe_usage_held"])

    named = METERS.replace('"sum" }', '"sum", stripe_prices = ["price_metered"] }')
    books.catalog(team, meters=named)
    books.work()
    books.move_to("2026-05-02")
    assert [(x.rater, x.amount) for x in books.lines("usage")] == [
        ("stripe", "7.00"),
        ("onerater", "1.00"),
    ]
    books.assert_sound()


@either_way
def test_on_an_unnamed_price_it_advances_with_its_usage_blocked(books):
    stripe_id = books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.move_to("2026-04-10")
    new_price = books.sim.create_price(1000, id="price_new")
    books.change_in_stripe(stripe_id, new_price, proration_behavior="none")
    books.use(100, "2026-04-11")
    books.move_to("2026-05-02")
    assert (books.usage_in_stripe(), list(books.findings())) == ([], ["stripe_usage_held"])

    books.catalog(plan(envelopes="0.01"), plan("new", envelopes="0.02"))
    books.work()
    assert books.findings() == {}
    books.move_to("2026-06-02")
    assert books.amounts("usage") == ["9.00"]
    books.assert_sound()


def test_late_usage_is_billed_on_the_next_renewal_under_its_own_period(stripe_books):
    books = stripe_books
    books.catalog(plan(envelopes='model = "unit", price = "0.01", included = 1000'))
    books.subscribe_in_stripe()
    books.use(900, "2026-04-01")
    books.move_to("2026-05-05")
    books.use(300, "2026-04-30")
    books.use(1000, "2026-05-05")
    books.move_to("2026-06-02")
    assert [(line.amount, line.period_start.month) for line in books.lines("usage")] == [
        ("0.00", 4),
        ("2.00", 4),
        ("0.00", 5),
    ]


def test_a_subscription_never_on_a_plans_price_is_left_alone(books):
    books.subscribe_in_stripe(price=books.sim.create_price(500))
    books.work("2026-05-02")
    assert not books.sim.calls.keys() - {"GET /v1/subscriptions/{id}"}
    assert books.reconcile().changes == 0
    assert books.sql("SELECT id FROM subscriptions UNION SELECT id FROM customers") == []


def test_without_metadata_stripes_ids_and_details_are_used(books):
    address = {"line1": "1 Road", "city": "Lyon", "country": "Atlantis"}
    customer = books.sim.create_customer(name="Ada SARL", email="ada@example.com", address=address)
    stripe_id = books.sim.subscribe(customer, "price_team")
    assert books.sql("SELECT id, customer FROM subscriptions") == [(stripe_id, customer)]
    details = books.sql("SELECT name, email, city, country FROM customers")
    assert details == [("Ada SARL", "ada@example.com", "Lyon", None)]


def test_a_proration_left_by_another_subscription_changes_no_plan(stripe_books):
    books = stripe_books
    books.catalog(plan(envelopes="0.01"), plan("large", envelopes="0.02"))
    customer = books.sim.subscription(books.subscribe_in_stripe())["customer"]
    other = books.subscribe_in_stripe("acme-other", stripe_customer=customer)
    books.use(700, "2026-04-01", subscription="acme-team")
    books.move_to("2026-04-10")
    books.change_in_stripe(other, books.sim.create_price(2000, id="price_large"))
    books.cancel_in_stripe(other)
    books.move_to("2026-05-02")
    assert books.amounts("adjustment", subscription="acme-team") == ["-7.00", "14.00"]
    assert books.usage_in_stripe() == ["7.00"]
