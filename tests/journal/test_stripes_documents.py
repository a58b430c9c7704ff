"""What Stripe's invoices, credit notes and money post."""

import pytest

from onerater.audit.run import audit
from tests.books import plan
from tests.exports.shorthand import export
from tests.journal.reading import balances, close, posted, revenue
from tests.prepaid.shorthand import grant
from tests.stripe.test_add_ons import SSO, add_sso
from tests.stripe.test_move_differences import coupon
from tests.stripe.test_tax_and_settings import tax_rate

FRENCH_ID = "FR40303265045"
UNPAID = {"collection_method": "send_invoice", "days_until_due": 90}


@pytest.fixture
def books(stripe_books):
    """A seat is 10.00 a month, and an envelope 1.00."""
    stripe_books.catalog(plan(envelopes="1.00", more="discountable = true"), SSO)
    yield stripe_books
    assert audit(stripe_books.engine).violations == []


def renew(books, envelopes=50, **more):
    """Returns the invoice of 1 May, with April's usage."""
    books.subscribe_in_stripe(**more)
    books.use(envelopes, "2026-04-01")
    books.move_to("2026-05-02")
    return books.sim.invoices()[-1]


def test_a_renewal_is_posted_net_of_its_coupon(books):
    discounts = [{"coupon": coupon(books, percent_off=10)}]
    renew(books, default_tax_rates=[tax_rate(books, 20)], discounts=discounts)
    assert posted(books) == [
        "2026-04-01 receivables deferred_revenue 9.00 plan:team",
        "2026-04-01 receivables tax 1.80",
        "2026-04-01 stripe_clearing receivables 10.80",
        "2026-04-30 deferred_revenue revenue 9.00 plan:team",
        "2026-04-30 accrued_revenue revenue 45.00 meter:envelopes",
        "2026-05-01 receivables accrued_revenue 45.00 meter:envelopes",
        "2026-05-01 receivables deferred_revenue 9.00 plan:team",
        "2026-05-01 receivables tax 10.80",
        "2026-05-01 stripe_clearing receivables 64.80",
        "2026-05-31 deferred_revenue revenue 9.00 plan:team",
    ]


def test_inclusive_tax_is_no_revenue_on_an_invoice_or_its_credit_note(books):
    rate = {"display_name": "VAT", "percentage": 25, "inclusive": True}
    rates = [books.in_stripe("POST", "/v1/tax_rates", **rate)["id"]]
    books.subscribe_in_stripe(default_tax_rates=rates, **UNPAID)
    books.move_to("2026-04-02")
    assert balances(books) == {"receivables": "10.00", "revenue": "-8.00", "tax": "-2.00"}
    [invoice] = books.sim.invoices()
    line = {"type": "invoice_line_item", "invoice_line_item": invoice["lines"]["data"][0]["id"]}
    books.in_stripe(
        "POST", "/v1/credit_notes", invoice=invoice["id"], lines=[line | {"amount": 500}]
    )
    assert balances(books) == {"receivables": "5.00", "revenue": "-4.00", "tax": "-1.00"}
    assert revenue(books, by="product") == {"plan:team": "4.00"}


def test_an_add_on_and_its_proration_are_its_own_product(books):
    books.sim.create_price(15_000, id="price_sso")
    stripe_id = books.subscribe_in_stripe()
    books.move_to("2026-04-16")
    add_sso(books, stripe_id, quantity=1)
    books.move_to("2026-05-02")
    assert revenue(books, by="product") == {"plan:team": "20.00", "addon:sso": "225.00"}
    assert revenue(books) == {"2026-04": "85.00", "2026-05": "160.00"}


def test_net_lines_are_shown_apart_as_on_our_own_invoices(books):
    books.subscribe_in_stripe()
    books.contract('[[phases]]\nstart = 2026-04-01\ndiscounts = [{ percent = "20", on = "usage" }]')
    grant(books, "50", price="40")
    books.use(100, "2026-04-01")
    books.move_to("2026-05-02")
    assert books.totals()[-1] == "40.00"
    assert revenue(books, by="product") == {
        "plan:team": "20.00",
        "meter:envelopes": "100.00",
        "usage_discount": "-20.00",
        # 50.00 of credit was drawn, and had cost 40.00.
        "prepaid": "-10.00",
    }


def test_a_void_takes_back_revenue_and_tax_and_leaves_a_closed_month_alone(books):
    invoice = renew(books, default_tax_rates=[tax_rate(books, 20)], **UNPAID)
    close(books, "2026-04-30")
    books.move_to("2026-05-10")
    books.in_stripe("POST", f"/v1/invoices/{invoice['id']}/void")
    assert posted(books, "void", "revenue_voided") == [
        "2026-05-01 revenue accrued_revenue 50.00 meter:envelopes",
        "2026-05-10 accrued_revenue receivables 50.00 meter:envelopes",
        "2026-05-10 deferred_revenue receivables 10.00 plan:team",
        "2026-05-10 tax receivables 12.00",
        "2026-05-31 revenue deferred_revenue 10.00 plan:team",
    ]
    assert revenue(books) == {"2026-04": "60.00", "2026-05": "-50.00"}


@pytest.mark.parametrize("is_deaf", [False, True])
def test_a_credit_of_an_amount_comes_off_each_line_until_it_is_voided(books, is_deaf):
    invoice = renew(books, **UNPAID)
    books.is_deaf = is_deaf
    note = books.in_stripe("POST", "/v1/credit_notes", invoice=invoice["id"], amount=1500)
    if not is_deaf:
        assert revenue(books, by="product") == {"plan:team": "17.50", "meter:envelopes": "37.50"}
    books.in_stripe("POST", f"/v1/credit_notes/{note['id']}/void")
    books.reconcile()
    assert posted(books, "void") == [
        "2026-05-02 receivables accrued_revenue 12.50 meter:envelopes",
        "2026-05-02 receivables deferred_revenue 2.50 plan:team",
    ]
    assert revenue(books) == {"2026-04": "60.00", "2026-05": "10.00"}


def test_an_uncollectible_invoice_and_a_lost_dispute_are_bad_debts(books):
    invoice = renew(books)
    dispute = books.sim.dispute(invoice["id"])
    books.move_to("2026-05-03")
    books.sim.close_dispute(dispute, won=False)
    books.subscribe_in_stripe("bolt-team", "bolt", **UNPAID)
    books.move_to("2026-05-04")
    books.in_stripe("POST", f"/v1/invoices/{books.sim.invoices()[-1]['id']}/mark_uncollectible")
    assert posted(books, "payment", "write_off")[-3:] == [
        "2026-05-02 receivables stripe_clearing 60.00",
        "2026-05-03 bad_debts receivables 60.00",
        "2026-05-04 bad_debts receivables 10.00",
    ]


def test_a_balance_granted_by_hand_pays_an_invoice_without_money(books):
    customer = books.sim.subscription(books.subscribe_in_stripe())["customer"]
    books.in_stripe("POST", f"/v1/customers/{customer}", balance=-2500)
    books.move_to("2026-05-02")
    books.reconcile()
    assert balances(books) == {
        "balance_adjustments": "25.00",
        "receivables": "-15.00",
        "revenue": "-20.00",
        "stripe_balance": "9.60",
        "stripe_fees": "0.40",
    }


def test_voiding_a_purchase_takes_back_what_its_draws_had_earned(books):
    books.subscribe_in_stripe(**UNPAID)
    grant(books, "100", price="90")
    purchase = books.sim.invoices()[-1]
    books.use(50, "2026-04-01")
    books.move_to("2026-05-02")
    books.in_stripe("POST", f"/v1/invoices/{purchase['id']}/void")
    assert posted(books, "prepaid_draw", "prepaid_withdrawal") == [
        "2026-04-30 prepaid_credit revenue 45.00 prepaid",
        "2026-05-02 revenue prepaid_credit 45.00 prepaid",
    ]
    assert balances(books) == {"receivables": "20.00", "revenue": "-20.00"}


def test_a_reverse_charge_needs_no_rate_and_its_credit_note_has_the_same_buyer(books):
    customer = books.sim.create_customer(tax_exempt="reverse", address={"country": "FR"})
    books.subscribe_in_stripe(stripe_customer=customer)
    books.in_stripe("POST", f"/v1/customers/{customer}/tax_ids", type="eu_vat", value=FRENCH_ID)
    books.move_to("2026-05-02")
    renewal = books.sim.invoices()[-1]["id"]
    books.in_stripe("POST", "/v1/credit_notes", invoice=renewal, amount=400, credit_amount=400)
    content, _ = export(books, "datev", first_day="2026-05-01", last_day="2026-05-02")
    lines = [line.split(";") for line in content.decode("cp1252").splitlines()]
    assert [(each[0], each[7]) for each in lines if f'"{FRENCH_ID}"' in each] == [
        ("10,00", "8336"),
        ("4,00", "8336"),
    ]


def test_an_untaxed_sale_outside_the_eu_is_not_taxable_in_datev(books):
    books.subscribe_in_stripe(stripe_customer=books.sim.create_customer(address={"country": "US"}))
    assert b";10001;8338;" in export(books, "datev")[0]
