"""What a subscription costs: discounts, currencies, tiers, several items, anchors and previews."""

import pytest
import stripe

from onerater.sandbox.simulator import Refusal
from tests.sandbox.scenes import amounts, at, latest, one_off, period, subscribe, unix


def coupon(sim, **params):
    return sim.request("POST", "/v1/coupons", **{"duration": "forever"} | params)["id"]


def totals(sim):
    return [invoice["total"] for invoice in sim.invoices()]


def subscribe_to(sim, *items, **params):
    customer = sim.create_customer()
    return sim.request("POST", "/v1/subscriptions", customer=customer, items=items, **params)["id"]


def test_a_customers_discount_reaches_every_invoice_that_has_none_of_its_own(sim):
    customer, price = sim.create_customer(), sim.create_price(1000)
    sim.discount_customer(customer, coupon(sim, percent_off=10))
    sim.subscribe(customer, price)
    sim.subscribe(customer, price, discounts=[{"coupon": coupon(sim, percent_off=50)}])
    one_off(sim, 1000, customer=customer)
    one_off(sim, 1000, customer=customer, discounts="")
    assert totals(sim) == [900, 500, 900, 1000]


def test_discounts_can_be_for_one_item_or_one_product(sim):
    plan, extra = sim.create_price(1000), sim.create_price(2000)
    product = sim.request("GET", f"/v1/prices/{extra}")["product"]
    for_extra = coupon(sim, percent_off=50, applies_to={"products": [product]})
    once = coupon(sim, percent_off=10, duration="once")
    items = {"price": plan, "discounts": [{"coupon": once}]}, {"price": extra}
    subscribe_to(sim, *items, discounts=[{"coupon": for_extra}])
    sim.advance_to(at(2))
    assert [(i["subtotal"], i["total"]) for i in sim.invoices()] == [(2900, 1900), (3000, 2000)]


def test_a_price_shows_its_second_currency_only_on_request(sim, api):
    price = sim.create_price(1000, currency_options={"usd": {"unit_amount": 1200}})
    customer = sim.create_customer()
    subscription = sim.subscribe(customer, price, currency="usd")
    shown = sim.subscription(subscription)["items"]["data"][0]["price"]
    assert (shown["currency"], shown["unit_amount"]) == ("eur", 1000)
    assert "currency_options" not in shown
    expanded = api.subscriptions.retrieve(
        subscription, {"expand": ["items.data.price.currency_options"]}
    )
    assert expanded["items"].data[0].price.currency_options["usd"].unit_amount == 1200
    assert (latest(sim, subscription)["currency"], totals(sim)) == ("usd", [1200])
    with pytest.raises(Refusal, match="not offered in gbp"):
        sim.subscribe(sim.create_customer(), price, currency="gbp")
    with pytest.raises(Refusal, match="combine currencies"):
        sim.subscribe(customer, price)


@pytest.mark.parametrize(
    ("mode", "quantity", "total"), [("volume", 12, 66), ("graduated", 12, 111), ("volume", 0, 10)]
)
def test_tiers_come_to_stripes_own_examples(sim, mode, quantity, total):
    rows = [(5, 5, 10), (10, 4, 20), ("inf", 3, 30)]
    tiers = [dict(zip(("up_to", "unit_amount", "flat_amount"), row, strict=True)) for row in rows]
    price = sim.create_price(None, billing_scheme="tiered", tiers_mode=mode, tiers=tiers)
    sim.subscribe(sim.create_customer(), price, quantity)
    assert totals(sim) == [total]


def test_a_yearly_item_beside_a_monthly_one_keeps_its_own_period(sim):
    yearly, monthly = sim.create_price(9000, interval="year"), sim.create_price(500)
    subscription = subscribe_to(sim, {"price": yearly}, {"price": monthly})
    sim.advance_to(at(3))
    items = sim.subscription(subscription)["items"]["data"]
    assert [item["current_period_end"] for item in items] == [unix(1, year=2028), unix(4)]
    sim.advance_to(at(1, year=2028))
    assert totals(sim) == [9500, *[500] * 11, 9500]


def test_prebilled_periods_pass_without_an_invoice(sim):
    until = {"type": "duration", "duration": {"interval": "month", "interval_count": 3}}
    subscription = subscribe(sim, amount=1000, billing_schedules=[{"bill_until": until}])
    sim.advance_to(at(3, 2))
    assert (totals(sim), period(sim, subscription)) == ([3000], (unix(3), unix(4)))
    sim.advance_to(at(4))
    assert totals(sim) == [3000, 1000]


def test_pending_items_and_thresholds_raise_invoices_between_renewals(sim, api):
    customer, price = sim.create_customer(), sim.create_price(10, metered=True)
    subscription = sim.subscribe(
        customer,
        price,
        billing_thresholds={"amount_gte": 500},
        pending_invoice_item_interval={"interval": "week"},
    )
    sim.report_metered_usage(subscription, 49)
    sim.report_metered_usage(subscription, 2)
    api.invoice_items.create({"customer": customer, "amount": 700})
    sim.advance_to(at(1, 20))
    assert [(each["billing_reason"], each["total"]) for each in sim.invoices()] == [
        ("subscription_threshold", 510),
        ("automatic_pending_invoice_item_invoice", 700),
    ]


def test_a_configured_anchor_keeps_to_the_ends_of_months(make_sim):
    sim = make_sim(start=at(2, 28, 23))
    config = {"day_of_month": 31, "hour": 23, "minute": 0, "second": 0}
    subscription = subscribe(sim, billing_cycle_anchor_config=config, proration_behavior="none")
    assert period(sim, subscription) == (unix(2, 28, 23), unix(3, 31, 23))
    sim.advance_to(at(5, 2))
    assert (period(sim, subscription), totals(sim)) == (
        (unix(4, 30, 23), unix(5, 31, 23)),
        [3100] * 3,
    )


def test_a_subscription_hands_its_settings_to_renewals_only(sim):
    own_id = sim.request("POST", "/v1/tax_ids", type="eu_vat", value="DE123456789")["id"]
    shown = {"account_tax_ids": [own_id], "custom_fields": [{"name": "Order", "value": "17"}]}
    subscription = subscribe(
        sim,
        invoice_settings=shown,
        on_behalf_of="acct_branch",
        payment_settings={"payment_method_types": ["card"]},
    )
    first = latest(sim, subscription)
    assert first | shown | {"on_behalf_of": "acct_branch"} == first
    assert first["payment_settings"]["payment_method_types"] == ["card"]
    manual = sim.invoice(one_off(sim, customer=first["customer"], subscription=subscription))
    assert [manual[name] for name in (*shown, "on_behalf_of")] == [None] * 3


@pytest.mark.parametrize("prorations", ["always_invoice", "create_prorations"])
def test_the_preview_of_a_change_is_the_invoice_that_follows(sim, api, prorations):
    subscription = subscribe(sim, discounts=[{"coupon": coupon(sim, percent_off=10)}])
    sim.advance_to(at(1, 11))
    before = sim.subscription(subscription), sim.events()
    item = {"id": before[0]["items"]["data"][0]["id"], "quantity": 2}
    change = {"items": [item], "proration_behavior": prorations}
    preview = api.invoices.create_preview(
        {"subscription": subscription, "subscription_details": change}
    )
    assert (sim.subscription(subscription), sim.events()) == before
    api.subscriptions.update(subscription, change)
    sim.advance_to(at(2))
    real = sim.invoices()[1]
    assert (amounts(preview), preview.total) == (amounts(real), real["total"])


@pytest.mark.parametrize(("mode", "total"), [("next", 600), ("recurring", 1200)])
def test_a_subscription_can_be_previewed_before_its_customer_exists(sim, api, mode, total):
    preview = api.invoices.create_preview(
        {
            "automatic_tax": {"enabled": True},
            "customer_details": {"address": {"country": "FR"}},
            "discounts": [{"coupon": coupon(sim, percent_off=50, duration="once")}],
            "preview_mode": mode,
            "subscription_details": {
                "items": [{"price": sim.create_price(1000, tax_behavior="exclusive")}]
            },
        }
    )
    assert (preview.total, sim.invoices(), api.customers.list().data) == (total, [], [])
    assert [line.amount for line in api.invoices.line_items.list(preview.id)] == [1000]


def test_a_subscription_that_is_ending_has_no_next_invoice(sim, api):
    subscription = subscribe(sim, cancel_at_period_end=True)
    with pytest.raises(stripe.InvalidRequestError) as refusal:
        api.invoices.create_preview({"subscription": subscription})
    assert refusal.value.code == "invoice_upcoming_none"
