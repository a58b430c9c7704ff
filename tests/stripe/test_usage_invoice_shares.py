"""A usage-only invoice gives the customer, and other accounts, the share that a renewal would."""

import pytest

from onerater.sandbox.simulator import Refusal
from onerater.sandbox.simulator.api import invoices
from onerater.stripe.client import session
from tests.books import plan
from tests.stripe.test_account_trouble import use_key
from tests.stripe.test_tax_and_settings import final_invoice, tax_rate

HALF = {"percent_off": 50, "duration": "forever"}


@pytest.fixture
def books(stripe_books):
    stripe_books.catalog(plan(envelopes="0.01", more="discountable = true"))
    return stripe_books


def coupon(books, **terms):
    return books.sim.request("POST", "/v1/coupons", **terms)["id"]


def subscribe(books, own=None, customers=None, **more):
    customer = books.sim.create_customer()
    discounts = [{"coupon": coupon(books, **own)}] if own else None
    stripe_id = books.subscribe_in_stripe(stripe_customer=customer, discounts=discounts, **more)
    if customers:
        books.sim.discount_customer(customer, coupon(books, **customers))
    return stripe_id


@pytest.mark.parametrize(
    ("own", "customers", "total"),
    [
        (HALF, None, 500),
        (None, HALF, 500),
        (HALF | {"percent_off": 12.5}, HALF, 875),
        (None, HALF | {"duration": "once"}, 1000),
        ({"amount_off": 300, "currency": "eur", "duration": "forever"}, HALF, 1000),
        (HALF | {"applies_to": {"products": ["prod_other"]}}, None, 1000),
    ],
)
def test_it_takes_a_lasting_percentage_off_and_no_other_coupon(books, own, customers, total):
    assert final_invoice(books, subscribe(books, own, customers))["total"] == total
    books.assert_sound()


def test_a_plan_that_is_not_discountable_needs_no_coupon_or_permission(stripe_books):
    books = stripe_books
    books.catalog()
    stripe_id = subscribe(books, HALF, HALF)
    use_key(books, books.sim.restricted_key("write", coupon="none"))
    assert final_invoice(books, stripe_id)["total"] == 1000
    books.assert_sound()


def test_usage_waits_for_a_key_that_may_give_its_discount(books):
    stripe_id = subscribe(books, HALF)
    use_key(books, books.sim.restricted_key("write", coupon="none"))
    final_invoice(books, stripe_id)
    assert books.findings()["stripe_key_refused"].subject == "Coupons: write"
    use_key(books, books.sim.api_key)
    books.work()
    assert books.totals() == ["5.00", "5.00"]
    books.assert_sound()


def test_a_years_monthly_usage_is_discounted_while_the_coupon_lasts_and_so_corrected(stripe_books):
    books, more = stripe_books, 'discountable = true\nusage_interval = "month"'
    books.catalog(plan("annual", envelopes="0.01", interval="year", more=more))
    books.sim.create_price(10_000, id="price_annual", interval="year")
    lasting = HALF | {"duration": "repeating", "duration_in_months": 3}
    subscribe(books, lasting, price="price_annual", default_tax_rates=[tax_rate(books, 20)])
    for month in (4, 5, 6):
        books.use(1000, f"2026-0{month}-01", id=f"month-{month}")
        books.work(f"2026-0{month + 1}-02")
    books.void("month-4")
    books.work("2026-08-05")
    assert books.totals() == ["60.00", "6.00", "6.00", "12.00", "-6.00"]
    assert len(books.sim.request("GET", "/v1/coupons")["data"]) == 2
    books.assert_sound()


def test_a_coupon_that_cannot_be_read_any_more_is_a_finding(books):
    stripe_id = subscribe(books, HALF)
    [deleted] = books.sim.request("GET", "/v1/coupons")["data"]
    books.in_stripe("DELETE", f"/v1/coupons/{deleted['id']}")
    final_invoice(books, stripe_id)
    assert "coupon was deleted" in books.findings()["stripe_usage_not_sent"].cause
    assert books.totals() == ["5.00"]


@pytest.mark.parametrize(
    ("share", "sent"),
    [
        ({"application_fee_percent": 12.25}, {"application_fee_amount": 123}),
        (
            {"transfer_data": {"destination": "acct_1", "amount_percent": 80}},
            {"transfer_data": {"destination": "acct_1", "amount": 800}},
        ),
    ],
)
def test_it_gives_another_account_its_share(books, monkeypatch, share, sent):
    calls, call = {}, session.call

    def recording(settings, method, path, parameters):
        calls[method, path] = parameters
        return call(settings, method, path, parameters)

    monkeypatch.setattr(session, "call", recording)
    final = final_invoice(books, subscribe(books, **share))
    assert (final["total"], final["status"]) == (1000, "open")
    assert calls["post", f"/v1/invoices/{final['id']}"] == sent
    books.assert_sound()


def test_if_stripe_refuses_the_share_a_person_finalises_the_draft(books, monkeypatch):
    apply = invoices._apply

    def refusing(world, invoice, params):
        if "application_fee_amount" in params:
            raise Refusal("Only a platform can take a fee.")
        apply(world, invoice, params)

    monkeypatch.setattr(invoices, "_apply", refusing)
    draft = final_invoice(books, subscribe(books, application_fee_percent=5))
    books.work("2026-04-11")
    assert list(books.findings()) == ["stripe_draft_overdue"]
    books.in_stripe("POST", f"/v1/invoices/{draft['id']}/finalize", auto_advance=True)
    books.work("2026-04-12")
    assert books.totals() == ["10.00", "10.00"]
    books.assert_sound()


def test_a_mandates_options_that_an_invoice_cannot_take_are_left_out(books):
    stripe_id = subscribe(books)
    options = {"pix": {"mandate_options": {"amount": 5000}}, "blik": None}
    books.sim.override(stripe_id, payment_settings={"payment_method_options": options})
    assert final_invoice(books, stripe_id)["status"] == "open"
