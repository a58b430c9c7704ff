"""Agreeing, withdrawing and backdating prices by command, API and console, and on Stripe."""

import pytest

from onerater.catalog.reader import read_catalog
from onerater.previews.confirming import preview
from onerater.repricing.agreements.deciding import (
    PriceAgreement,
    list_negotiated_prices,
    negotiate_price,
)
from onerater.repricing.catalog.changing import change_catalog
from tests.books import METERS, SELLER, at, plan
from tests.console.visitor import Visitor

LISTED = 'model = "unit", price = "0.0008", included = 50000'
PACKAGES = 'model = "package", size = 100, price = "5"'
PLANS = (plan("other", calls=PACKAGES), plan(seat_price=None, envelopes=LISTED))
WITH_CALLS = (PLANS[0], plan(seat_price=None, envelopes=LISTED, calls="2"))
DISCOUNT = {"plan": "team", "meter": "envelopes", "usage_price": {"price": "0.0006"}}


@pytest.fixture
def acme(books):
    """On 20 May, with 8.00 of envelopes so far, and a parked call in each of April and May."""
    books.catalog(*PLANS)
    books.subscribe()
    books.sweep("2026-05-20")
    books.use(60_000, "2026-05-05")
    books.use(None, "2026-04-05", "calls")
    books.use(None, "2026-05-05", "calls")
    return books


def toml(plans):
    return SELLER.format(tax="0") + METERS + "".join(plans)


def totals(bills):
    return [(b["first_invoice_at"][:10], b["before"]["total"], b["after"]["total"]) for b in bills]


def words(ran):
    return " ".join(ran.out.split())


def test_by_command(acme, cli, tmp_path):
    price = ("customers", "price", "acme", "--plan", "team", "--meter", "envelopes")
    discount = (*price, "--usage-price", "0.0006")
    shown = cli(*discount, "--preview", "--json").json
    assert totals(shown["bills"]) == [("2026-06-01", "8.00", "6.00")]
    [agreed] = cli(*discount, "--confirm", shown["confirmation"], "--json").json
    assert (agreed["usage_price"]["included"], agreed["bills"]) == ("50000", shown["bills"])
    assert "2026-06-01 6.00 3.00 EUR" in words(cli(*price, "--usage-price", "included=55000"))
    withdrawn = cli("customers", "withdraw-price", "acme", agreed["id"])
    assert "acme-team 2026-06-01 2026-06-01 3.00 4.00" in words(withdrawn)
    unclear = ("--plan", "other", "--meter", "calls", "--usage-price", "4")
    assert "in packages" in cli(*price[:3], *unclear, code=None).err

    (file := tmp_path / "catalog.toml").write_text(toml(WITH_CALLS))
    for options in (["--dry-run"], []):
        assert "2026-06-01 4.00 6.00" in words(cli("catalog", "apply", file, *options))
    backdate = ("--plan", "team", "--meter", "calls", "--since", "2026-04-01")
    assert "2026-06-01 6.00 8.00" in words(cli("catalog", "backdate", *backdate))
    acme.sweep("2026-06-01")
    assert acme.totals() == ["8.00"]


def test_by_api(acme, api):
    prices = "/v1/customers/acme/prices"
    too_early = DISCOUNT | {"effective_from": "2026-04-01"}
    assert "billed at the old price" in api.post(f"{prices}?preview=true", json=too_early).text
    shown = api.post(f"{prices}?preview=true", json=DISCOUNT).json()
    [agreed] = api.post(f"{prices}?confirm={shown['confirmation']}", json=DISCOUNT).json()
    assert totals(agreed["bills"]) == [("2026-06-01", "8.00", "6.00")]
    withdrawn = api.post(f"{prices}/{agreed['id']}/withdraw").json()
    assert totals(withdrawn["bills"]) == [("2026-06-01", "6.00", "8.00")]
    assert [price["status"] for price in api.get(prices).json()] == ["withdrawn"]
    applied = api.put("/v1/catalog", content=toml(WITH_CALLS)).json()
    assert (applied["version"], totals(applied["bills"])) == (2, [("2026-06-01", "8.00", "10.00")])
    request = {"plan": "team", "meter": "calls", "since": "2026-04-01"}
    backdated = api.post("/v1/catalog/backdate", json=request).json()
    assert totals(backdated["bills"]) == [("2026-06-01", "10.00", "12.00")]


def test_in_the_console(acme):
    operator = Visitor(acme.engine).join()
    form = operator.open("/customer/usage-price", id="acme")
    assert "envelopes" in form.value("priced") and "The running period, 1" in form.text
    too_early = operator.press(form, "Preview", price="0.0006", effective_from="2026-04-01")
    assert "billed at the old price" in too_early.text
    shown = operator.press(form, "Preview", price="0.0006")
    assert "€8.00 €6.00" in shown.text
    page = operator.press(shown, "Agree price")
    assert "first invoice affected is that of acme-team on 1 Jun 2026" in page.text
    shown = operator.follow(page.link("Withdraw"))
    assert "€6.00 €8.00" in shown.text
    assert "Withdrawn" in operator.press(shown, "Withdraw price").text

    acme.catalog(*WITH_CALLS)
    acme.sweep()
    form = operator.follow(operator.open("/parked").link("Bill earlier usage"))
    shown = operator.press(form, "Preview")
    assert "€10.00 €12.00" in shown.text
    assert "Nothing is parked" in operator.press(shown, "Bill earlier usage").text


def test_on_stripe_a_discount_and_an_upgrade_reach_the_renewal(stripe_books):
    books = stripe_books
    books.catalog(PLANS[1], plan("large", envelopes="0.001"))
    stripe_id = books.subscribe_in_stripe()
    books.move_to("2026-04-20")
    books.use(60_000, "2026-04-05")

    def discount(engine):
        return negotiate_price(engine, "acme", PriceAgreement(**DISCOUNT))

    [bill] = preview(books.engine, discount).result.bills
    assert (bill.issuer, bill.first_invoice_at) == ("stripe", at("2026-05-01"))
    assert (bill.before.usage, bill.after.usage, bill.after.total) == ("8.00", "6.00", None)
    assert list_negotiated_prices(books.engine, "acme") == []
    discount(books.engine)
    books.change_in_stripe(stripe_id, books.sim.create_price(2000, id="price_large"))
    books.use(1_000, "2026-04-21")
    books.move_to("2026-05-02")
    books.use(10_000, "2026-04-06")
    books.move_to("2026-06-02")
    assert books.usage_in_stripe() == ["7.00", "6.00"]
    books.assert_sound()


def test_a_dry_run_shows_the_blocked_usage_that_naming_a_stripe_price_bills(stripe_books):
    books = stripe_books
    books.catalog()
    stripe_id = books.subscribe_in_stripe()
    books.move_to("2026-04-10")
    books.change_in_stripe(stripe_id, books.sim.create_price(1000, id="price_new"))
    books.use(700, "2026-04-11")
    catalog = read_catalog(toml([plan(envelopes="0.01"), plan("new", envelopes="0.02")]).encode())
    [bill] = preview(books.engine, lambda engine: change_catalog(engine, catalog)).result.bills
    assert (bill.before.usage, bill.after.usage) == ("0.00", "14.00")
