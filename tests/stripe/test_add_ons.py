"""An item whose price an add-on names is that add-on: its count, features and usage prices."""

import pytest

from onerater.subscriptions.views import get_subscription
from tests.books import plan
from tests.stripe.test_moves import NAME
from tests.stripe.test_tax_and_settings import tax_rate

SSO = """
[addons.sso]
currency = "EUR"
interval = "month"
price = "150.00"
features = { sso = true }
stripe_prices = ["price_sso"]
usage.calls = { model = "unit", price = "2.00" }
"""


@pytest.fixture
def books(stripe_books):
    stripe_books.sim.create_price(15_000, id="price_sso")
    stripe_books.catalog(plan(envelopes="0.01", more="features = { sso = false }"), SSO)
    return stripe_books


def has(books):
    shown = get_subscription(books.engine, NAME)
    return shown.plan, shown.seats, shown.addons, shown.features


def add_sso(books, stripe_id, quantity=2, price="price_sso", **more):
    item = {"price": price, "quantity": quantity, **more}
    return books.change_in_stripe(stripe_id, items=[item])["items"]["data"][-1]["id"]


@pytest.mark.parametrize("is_deaf", [False, True], ids=["by_webhook", "by_its_proration"])
def test_it_counts_and_prices_usage_from_when_it_was_added(books, is_deaf):
    stripe_id = books.subscribe_in_stripe(seats=3)
    books.move_to("2026-04-10")
    books.is_deaf = is_deaf
    item = add_sso(books, stripe_id)
    books.is_deaf = False
    books.move_to("2026-04-20")
    for time in ("2026-04-05", "2026-04-11", "2026-04-12"):
        books.use(1, time, meter="calls")
    books.work("2026-05-02")
    assert has(books) == ("team", 3, {"sso": 2}, {"sso": True})
    books.change_in_stripe(stripe_id, items=[{"id": item, "deleted": True}])
    assert has(books) == ("team", 3, {}, {"sso": False})
    books.work("2026-06-02")
    assert books.usage_in_stripe() == ["4.00"]
    books.assert_sound()


def test_its_usage_is_taxed_like_its_own_item(books):
    stripe_id = books.subscribe_in_stripe(default_tax_rates=[tax_rate(books, 19)])
    add_sso(books, stripe_id, tax_rates=[tax_rate(books, 7)])
    books.use(1, "2026-04-01", meter="calls")
    books.use(100, "2026-04-01")
    books.move_to("2026-05-02")
    assert [(x.meter, x.tax_percent) for x in books.lines("usage")] == [
        ("calls", "7"),
        ("envelopes", "19"),
    ]


def test_a_later_catalog_can_name_its_price(books):
    books.sim.create_price(12_000, id="price_old")
    add_sso(books, books.subscribe_in_stripe(), price="price_old")
    assert has(books)[2] == {}
    books.catalog(plan(envelopes="0.01"), SSO.replace('"price_sso"', '"price_sso", "price_old"'))
    books.work()
    books.work()
    assert has(books)[2] == {"sso": 2}
