"""A move carries over what it can, and is refused until the rest is accepted by name."""

import pytest

from onerater.errors import RefusedError
from onerater.moves.cards import start_card_collection
from onerater.moves.from_stripe import move_from_stripe
from onerater.moves.requests import CardCollection, MoveFromStripe, MoveToStripe
from onerater.moves.to_stripe import move_to_stripe
from onerater.previews.confirming import preview
from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price
from onerater.subscriptions.customers import update_customer
from tests.books import at, plan
from tests.stripe.test_moves import NAME, billed, run_to, subscriptions_in_stripe


def previewed(books, move, *request):
    return preview(books.engine, lambda engine: move(engine, NAME, *request)).result


def names(move):
    return [difference.name for difference in move.differences]


def by_transfer(books, seats=10, start="2026-04-01", **customer):
    books.customer(stripe_customer_id=books.sim.create_customer(), **customer)
    books.subscribe(seats=seats, start=start)
    books.sweep()


def give_card(books, link, card="good"):
    books.sim.complete_checkout(link.checkout_url.rpartition("/")[2], card=card)
    books.work()


def tax_rate(books, percent, **more):
    fields = {"display_name": "VAT", "percentage": percent, "inclusive": False} | more
    return books.sim.request("POST", "/v1/tax_rates", **fields)["id"]


@pytest.fixture
def agreed(books):
    """Ten seats listed at 29.00 and agreed at 20.00, with 19% VAT: 238.00 a month."""
    books.sim.create_price(2900, id="price_pro")
    books.catalog(plan("pro", "29.00"), tax="19")
    books.customer()
    negotiate_price(books.engine, "acme", PriceAgreement(plan="pro", seat_price="20.00"))
    books.subscribe(plan="pro", seats=10)
    books.sweep()
    books.move_to("2026-04-12")


def test_an_agreed_price_becomes_a_stripe_price_and_the_vat_is_kept(books, agreed):
    shown = previewed(books, start_card_collection)
    assert (shown.before.total, shown.after.total) == ("238.00", "238.00")
    assert (names(shown), shown.offer.seat_price, shown.after.billing_day) == ([], "20.00", 1)
    assert books.sim.request("GET", "/v1/tax_rates")["data"] == []
    give_card(books, start_card_collection(books.engine, NAME))
    run_to(books, "2026-05-02")
    assert billed(books) == [("onerater", "238.00"), ("stripe", "238.00")]
    books.assert_sound()


def test_a_chosen_price_that_is_not_the_agreed_one_is_refused_until_it_is_accepted(books, agreed):
    request = CardCollection(price="price_pro", accept=["list_price", "tax"])
    with pytest.raises(RefusedError, match=r"agreed_price: A seat costs 29\.00 EUR in Stripe"):
        start_card_collection(books.engine, NAME, request)
    request = CardCollection(price="price_pro", accept=["agreed_price"])
    give_card(books, start_card_collection(books.engine, NAME, request))
    run_to(books, "2026-05-02")
    assert billed(books) == [("onerater", "238.00"), ("stripe", "345.10")]
    books.assert_sound()


def test_dropping_the_vat_is_a_difference_of_its_own(books, agreed):
    shown = previewed(books, start_card_collection, CardCollection(no_tax=True))
    assert (shown.after.total, names(shown)) == ("200.00", ["tax"])


def test_a_stripe_price_and_rate_like_ours_are_chosen_so_that_nothing_changes(books, agreed):
    books.sim.create_price(2000, id="price_agreed")
    both = plan("pro", "29.00").replace('["price_pro"]', '["price_pro", "price_agreed"]')
    books.catalog(both, tax="19")
    tax_rate(books, 19, country="CY")
    ours = tax_rate(books, 19, country="DE")
    give_card(books, start_card_collection(books.engine, NAME))
    run_to(books, "2026-05-02")
    assert billed(books) == [("onerater", "238.00"), ("stripe", "238.00")]
    assert [r["id"] for r in subscriptions_in_stripe(books)[0]["default_tax_rates"]] == [ours]


def test_a_price_agreed_for_later_is_a_difference_too(books):
    books.catalog()
    by_transfer(books)
    later = PriceAgreement(plan="team", seat_price="8.00", effective_from="2026-09-01")
    negotiate_price(books.engine, "acme", later)
    [difference] = previewed(books, move_to_stripe).differences
    assert "8.00 EUR at our agreed price from 2026-09-01" in difference.description


def test_a_difference_that_grows_while_the_card_is_awaited_must_be_accepted_again(books, agreed):
    request = CardCollection(price="price_pro", accept=["agreed_price"])
    link = start_card_collection(books.engine, NAME, request)
    lower = PriceAgreement(plan="pro", seat_price="15.00", effective_from="2026-05-01")
    negotiate_price(books.engine, "acme", lower)
    give_card(books, link)
    assert "15.00 EUR" in books.findings()["stripe_card_unused"].cause
    assert start_card_collection(books.engine, NAME, request).state == "done"
    assert books.findings() == {}


@pytest.mark.parametrize("fault", ["19%", {"active": False}, {"inclusive": True}])
def test_a_tax_rate_that_cannot_be_used_is_refused_before_a_card_is_asked_for(books, fault):
    books.catalog(tax="19")
    by_transfer(books)
    rate = fault if fault == "19%" else tax_rate(books, 19, **fault)
    with pytest.raises(RefusedError, match=r"no active tax rate|inclusive"):
        start_card_collection(books.engine, NAME, CardCollection(tax_rates=[rate]))
    assert books.sim.calls["POST /v1/checkout/sessions"] == 0


@pytest.mark.parametrize("automatic_tax", [False, True])
@pytest.mark.parametrize("is_known_to_stripe", [False, True])
def test_a_vat_id_and_its_reverse_charge_reach_stripe(books, automatic_tax, is_known_to_stripe):
    books.catalog(tax="19")
    known = books.sim.create_customer(address={"country": "FR"}) if is_known_to_stripe else None
    books.customer(country="FR", vat_id="FR40303265045", stripe_customer_id=known)
    books.subscribe(seats=10)
    books.sweep()
    request = CardCollection(automatic_tax=automatic_tax)
    give_card(books, start_card_collection(books.engine, NAME, request))
    run_to(books, "2026-05-02")
    assert billed(books) == [("onerater", "100.00"), ("stripe", "100.00")]
    [customer] = books.sim.request("GET", "/v1/customers", expand=["data.tax_ids"])["data"]
    assert [tax_id["value"] for tax_id in customer["tax_ids"]["data"]] == ["FR40303265045"]
    assert (customer["tax_exempt"] == "reverse") != automatic_tax


def test_what_the_stripe_customer_has_is_in_the_bill_after(books):
    books.catalog(tax="19")
    customer = books.sim.create_customer(tax_exempt="exempt")
    books.sim.discount_customer(customer, coupon(books, percent_off=10))
    books.subscribe(seats=10)
    update_customer(books.engine, "acme", {"stripe_customer_id": customer})
    shown = previewed(books, move_to_stripe)
    assert (shown.after.total, names(shown)) == ("90.00", ["coupon", "tax"])


def test_free_seats_do_not_hide_the_tax_on_usage(books):
    books.sim.create_price(0, id="price_metered")
    books.catalog(plan("metered", None, envelopes="0.01"), tax="19")
    books.subscribe(plan="metered")
    assert names(previewed(books, start_card_collection)) == []
    assert names(previewed(books, start_card_collection, CardCollection(no_tax=True))) == ["tax"]


def coupon(books, **terms):
    return books.sim.request("POST", "/v1/coupons", **{"duration": "forever"} | terms)["id"]


def test_an_add_on_and_a_coupon_refuse_the_move_from_stripe_until_both_are_accepted(books):
    books.sim.create_price(2900, id="price_pro")
    books.catalog(plan("pro", "29.00"))
    stripe_id = books.subscribe_in_stripe(price="price_pro")
    books.change_in_stripe(
        stripe_id,
        items=[{"price": books.sim.create_price(16_000)}],
        discounts=[{"coupon": coupon(books, amount_off=1000, currency="eur", duration="once")}],
        proration_behavior="none",
    )
    shown = previewed(books, move_from_stripe)
    assert (shown.before.total, shown.after.total) == ("179.00", "29.00")
    assert names(shown) == ["add_on", "coupon"]
    with pytest.raises(RefusedError, match=r"by name \(coupon\)"):
        move_from_stripe(books.engine, NAME, MoveFromStripe(accept=["add_on"]))
    assert books.sim.subscription(stripe_id)["cancel_at"] is None
    move_from_stripe(books.engine, NAME, MoveFromStripe(accept=["add_on", "coupon"]))
    run_to(books, "2026-05-02")
    assert billed(books) == [("stripe", "29.00"), ("onerater", "29.00")]
    books.assert_sound()


@pytest.mark.parametrize(
    ("cents", "rate", "after", "differences"),
    [
        (1000, {}, "119.00", []),
        (1190, {"inclusive": True}, "119.00", []),
        (800, {}, "95.20", []),
        (1000, None, "119.00", ["tax"]),
    ],
)
def test_stripes_price_is_carried_and_its_tax_compared(books, cents, rate, after, differences):
    books.sim.create_price(cents, id="price_pro")
    books.catalog(plan("pro"), tax="19")
    rates = [] if rate is None else [tax_rate(books, 19, **rate)]
    stripe_id = books.subscribe_in_stripe(price="price_pro", seats=5, default_tax_rates=rates)
    books.move_to("2026-04-10")
    books.change_in_stripe(stripe_id, seats=10)
    shown = previewed(books, move_from_stripe)
    assert (shown.after.total, names(shown)) == (after, differences)
    assert (shown.before.total == after) == (not differences)


def test_a_subscription_with_a_schedule_moves_once_its_loss_is_accepted(books):
    books.catalog()
    stripe_id = books.subscribe_in_stripe(seats=10)
    books.in_stripe("POST", "/v1/subscription_schedules", from_subscription=stripe_id)
    with pytest.raises(RefusedError, match="schedule"):
        move_from_stripe(books.engine, NAME)
    assert move_from_stripe(books.engine, NAME, MoveFromStripe(accept=["schedule"])).problem is None
    run_to(books, "2026-05-02")
    assert billed(books) == [("stripe", "100.00"), ("onerater", "100.00")]
    books.assert_sound()


def test_a_plan_moves_both_ways_in_its_second_currency(books):
    books.sim.create_price(1000, id="price_pro", currency_options={"usd": {"unit_amount": 1200}})
    books.catalog(plan("pro") + 'currencies.USD = { seat_price = "12.00" }\n')
    books.subscribe_in_stripe(price="price_pro", seats=10, currency="usd")
    move_from_stripe(books.engine, NAME)
    run_to(books, "2026-05-02")
    move_to_stripe(books.engine, NAME)
    run_to(books, "2026-06-02")
    assert billed(books) == [("stripe", "120.00"), ("onerater", "120.00"), ("stripe", "120.00")]


@pytest.mark.parametrize(
    ("zone", "start", "renewals"),
    [
        (
            "Europe/Berlin",
            "2027-02-01",
            ["2027-02-28T23:00Z", "2027-03-31T23:00Z", "2027-04-30T23:00Z"],
        ),
        ("UTC", "2027-01-31", ["2027-02-28", "2027-03-31", "2027-04-30"]),
        (
            "America/New_York",
            "2027-02-01",
            ["2027-03-01T05:00Z", "2027-04-01T05:00Z", "2027-05-01T05:00Z"],
        ),
    ],
)
def test_the_billing_day_is_kept_over_a_months_end(books, zone, start, renewals):
    books.catalog()
    books.move_to("2027-02-10")
    by_transfer(books, start=start, timezone=zone)
    move = move_to_stripe(books.engine, NAME)
    assert move.before.billing_dates == move.after.billing_dates
    books.use(500, "2027-02-05")
    run_to(books, "2027-04-05")
    seats = [line for line in books.lines("subscription", issuer="stripe") if line.amount != "0.00"]
    assert [(x.period_start, x.period_end, x.amount) for x in seats] == [
        (at(renewals[0]), at(renewals[1]), "100.00"),
        (at(renewals[1]), at(renewals[2]), "100.00"),
    ]
    assert books.amounts("usage") == ["5.00"]
    back = move_from_stripe(books.engine, NAME)
    assert (back.takes_effect_at, back.after.billing_day) == (at(renewals[2]), int(start[-2:]))
    run_to(books, "2027-06-02")
    assert billed(books)[3:] == [("onerater", "100.00")] * 2
    books.assert_sound()


def test_a_billing_day_that_stripe_cannot_keep_is_a_difference(books):
    books.catalog()
    books.move_to("2027-01-30")
    by_transfer(books, start="2027-01-30", timezone="Europe/Berlin")
    with pytest.raises(
        RefusedError, match="Stripe would renew it on 2027-03-28, and we on 2027-03-30"
    ):
        move_to_stripe(books.engine, NAME)
    assert move_to_stripe(books.engine, NAME, MoveToStripe(accept=["billing_day"])).state == "done"
