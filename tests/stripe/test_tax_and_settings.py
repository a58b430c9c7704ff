"""Usage is taxed like the seats, one refused line blocks no other, and usage invoices fit in."""

import pytest

from onerater.sandbox.simulator import Fault
from tests.books import plan
from tests.stripe_books import either_way

ADD_LINES = "POST /v1/invoices/{id}/add_lines"


def with_stripe_tax(books, **more):
    """Seats at 10.00 net, and 20% on top."""
    customer = books.sim.create_customer(address={"country": "DE"})
    books.in_stripe("POST", "/v1/prices/price_team", tax_behavior="exclusive")
    return books.subscribe_in_stripe(
        stripe_customer=customer, automatic_tax={"enabled": True}, **more
    )


def tax_rate(books, percent, name="VAT"):
    rate = {"display_name": name, "percentage": percent, "inclusive": False}
    return books.sim.request("POST", "/v1/tax_rates", **rate)["id"]


def final_invoice(books, stripe_id):
    books.use(1000, "2026-04-01")
    books.move_to("2026-04-10")
    books.cancel_in_stripe(stripe_id)
    books.work()
    return books.sim.invoices()[-1]


@pytest.mark.parametrize("is_archived", [False, True])
def test_stripe_tax_is_added_to_usage_under_the_seats_tax_code(books, is_archived):
    product = books.sim.request("GET", "/v1/prices/price_team")["product"]
    with_stripe_tax(books)
    path = f"/v1/products/{product}"
    books.in_stripe("POST", path, tax_code="txcd_10103001", active=not is_archived)
    books.use(10000, "2026-04-01")
    books.move_to("2026-05-02")
    assert books.totals() == ["12.00", "132.00"]
    used = books.sim.invoices()[-1]["lines"]["data"][-1]["pricing"]["price_details"]["product"]
    assert books.sim.request("GET", f"/v1/products/{used}")["tax_code"] == "txcd_10103001"
    books.assert_sound()


def test_seats_that_include_stripe_tax_do_not_block_the_usage(books):
    customer = books.sim.create_customer(address={"country": "DE"})
    books.subscribe_in_stripe(stripe_customer=customer, automatic_tax={"enabled": True})
    books.use(10000, "2026-04-01")
    books.move_to("2026-05-02")
    assert books.totals() == ["10.00", "130.00"]


@pytest.fixture
def one_of_three_refused(stripe_books):
    books = stripe_books
    books.catalog(plan(calls="5.00", envelopes="0.01", mailboxes="3.00"))
    books.subscribe_in_stripe()
    books.use(None, "2026-04-01", "calls")
    books.use(100, "2026-04-01")
    books.use(100, "2026-04-01", "mailboxes")
    books.use(0, "2026-04-30", "mailboxes")
    books.sim.refuse_lines(lambda line: line.get("amount") == 100)
    return books


@either_way
def test_one_refused_line_blocks_no_other(one_of_three_refused):
    books = one_of_three_refused
    books.move_to("2026-05-02")
    assert books.usage_in_stripe() == ["5.00", "300.00"]
    assert books.findings()["stripe_usage_not_sent"].amount == 1
    books.sim.refuse_lines(lambda line: False)
    books.move_to("2026-06-02")
    assert books.usage_in_stripe() == ["5.00", "300.00", "1.00"]
    books.assert_sound()


def test_a_second_try_is_sent_at_most_once_too(one_of_three_refused):
    books = one_of_three_refused
    faults = iter([None, Fault("server_error", effect="delayed")])
    books.sim.fault_hook = lambda _, path: next(faults, None) if "add_lines" in path else None
    books.work("2026-05-01")
    books.work("2026-05-01T00:20:00Z")
    books.sim.refuse_lines(lambda line: False)
    books.work("2026-06-02")
    assert sorted(books.usage_in_stripe()) == ["1.00", "300.00", "5.00"]
    books.assert_sound()


@pytest.mark.parametrize("is_on_the_item", [False, True])
def test_an_archived_tax_rate_still_taxes_usage(books, is_on_the_item):
    rates = [tax_rate(books, 19)]
    items = [{"price": "price_team", "tax_rates": rates}]
    stripe_id = books.subscribe_in_stripe(
        **({"items": items} if is_on_the_item else {"default_tax_rates": rates})
    )
    books.in_stripe("POST", f"/v1/tax_rates/{rates[0]}", active=False)
    assert final_invoice(books, stripe_id)["total"] == 1190
    books.use(1000, "2026-04-02")
    books.work()
    assert books.totals() == ["11.90"] * 3
    assert len(books.sim.request("GET", "/v1/tax_rates")["data"]) == 2


@pytest.mark.parametrize("stripe_books", [{"automatic_tax_by_default": True}], indirect=True)
def test_a_usage_invoice_takes_no_tax_that_its_subscription_lacks(stripe_books):
    books = stripe_books
    books.catalog()
    customer = books.sim.create_customer(address={"country": "DE"})
    stripe_id = books.subscribe_in_stripe(
        stripe_customer=customer, automatic_tax={"enabled": False}
    )
    final = final_invoice(books, stripe_id)
    assert (final["total"], final["automatic_tax"]["enabled"]) == (1000, False)


def test_a_usage_invoice_has_its_subscriptions_settings(books):
    fields = [{"name": "Order", "value": "PO-7"}]
    tax_id = books.sim.request("POST", "/v1/tax_ids", type="eu_vat", value="DE136695976")["id"]
    options = {"card": {"request_three_d_secure": "any", "network": "visa"}}
    stripe_id = with_stripe_tax(
        books,
        on_behalf_of="acct_seller",
        invoice_settings={"account_tax_ids": [tax_id], "custom_fields": fields, "footer": "Thanks"},
        payment_settings={"payment_method_types": ["card"], "payment_method_options": options},
    )
    final = final_invoice(books, stripe_id)
    names = ("total", "on_behalf_of", "account_tax_ids", "custom_fields", "footer")
    assert [final[name] for name in names] == [1200, "acct_seller", [tax_id], fields, "Thanks"]
    settings = final["payment_settings"]
    assert settings["payment_method_types"] == ["card"]
    assert settings["payment_method_options"]["card"]["request_three_d_secure"] == "any"
