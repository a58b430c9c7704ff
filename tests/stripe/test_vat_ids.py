"""A VAT id that is added, changed or removed here reaches Stripe, or is a finding."""

import pytest

from onerater.subscriptions.customers import update_customer
from tests.stripe.test_account_trouble import use_key
from tests.stripe.test_tax_and_settings import tax_rate

FIRST, SECOND = "FR40303265045", "FR83404833048"


@pytest.fixture
def french(books):
    books.catalog(tax="19")
    books.in_stripe("POST", "/v1/prices/price_team", tax_behavior="exclusive")
    return books.sim.create_customer(address={"country": "FR"})


def set_vat_id(books, vat_id):
    update_customer(books.engine, "acme", {"vat_id": vat_id})
    books.work()


def in_stripe(books, customer):
    tax_ids = books.sim.request("GET", f"/v1/customers/{customer}/tax_ids")["data"]
    return [each["value"] for each in tax_ids]


def test_stripe_tax_follows_it(books, french):
    books.subscribe_in_stripe(stripe_customer=french, automatic_tax={"enabled": True})
    for vat_id, renewal in {FIRST: "2026-05-02", SECOND: "2026-06-02", None: "2026-07-02"}.items():
        set_vat_id(books, vat_id)
        assert in_stripe(books, french) == ([vat_id] if vat_id else [])
        books.move_to(renewal)
    assert books.totals() == ["12.00", "10.00", "10.00", "12.00"]
    books.assert_sound()


def test_one_that_stripe_has_in_another_spelling_is_not_sent_again(books, french):
    typed = "fr 40 303265045"
    books.in_stripe("POST", f"/v1/customers/{french}/tax_ids", type="eu_vat", value=typed)
    books.subscribe_in_stripe(stripe_customer=french)
    set_vat_id(books, FIRST)
    calls = books.sim.calls.total()
    books.work("2026-04-02")
    assert (in_stripe(books, french), books.sim.calls.total()) == ([typed], calls)


def test_it_is_not_put_beside_another_that_the_customer_gave_stripe(books, french):
    books.in_stripe("POST", f"/v1/customers/{french}/tax_ids", type="eu_vat", value=SECOND)
    books.subscribe_in_stripe(stripe_customer=french)
    set_vat_id(books, FIRST)
    assert SECOND in books.findings()["stripe_vat_id_unused"].cause
    set_vat_id(books, SECOND)
    assert in_stripe(books, french) == [SECOND]
    books.assert_sound()


def test_tax_rates_that_do_not_follow_it_are_a_finding(books, french):
    books.subscribe_in_stripe(stripe_customer=french, default_tax_rates=[tax_rate(books, 19)])
    set_vat_id(books, FIRST)
    assert "still adds" in books.findings()["stripe_vat_id_unused"].cause
    books.in_stripe("POST", f"/v1/customers/{french}", tax_exempt="reverse")
    books.work("2026-04-02")
    books.assert_sound()
    set_vat_id(books, None)
    books.work("2026-04-03")
    assert "still reverse charges" in books.findings()["stripe_vat_id_unused"].cause


def test_a_key_that_may_not_send_it_is_a_finding_until_it_may(books, french):
    books.subscribe_in_stripe(stripe_customer=french)
    use_key(books, books.sim.restricted_key("write", customer="read"))
    set_vat_id(books, FIRST)
    assert set(books.findings()) == {"stripe_vat_id_unused", "stripe_key_refused"}
    use_key(books, books.sim.api_key)
    books.work("2026-04-02")
    assert in_stripe(books, french) == [FIRST]
    books.assert_sound()


def test_it_is_not_put_on_the_invoices_of_another_customer(books, french):
    books.subscribe_in_stripe(stripe_customer=french)
    books.customer("bolt")
    books.subscribe_in_stripe("bolt-team", "bolt", stripe_customer=french)
    set_vat_id(books, FIRST)
    assert (in_stripe(books, french), list(books.findings())) == ([], ["stripe_vat_id_unused"])
