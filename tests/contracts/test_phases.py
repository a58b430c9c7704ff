from decimal import Decimal

from onerater.subscriptions.loading import load_subscription
from tests.books import at

RAMP = """
[[phases]]
start = 2026-04-01
plan = "team"
seats = 2
discounts = [{ percent = "20", on = "usage" }]
minimum = { amount = "100.00" }
usage.envelopes = { price = "0.005" }

[[phases]]
start = 2026-04-16
seats = 4
clear = ["minimum"]
usage.envelopes = { included = 10 }
"""


def loaded(books):
    with books.engine.db.connection() as connection:
        return load_subscription(connection, "acme-team")


def test_a_phase_inherits_what_it_neither_names_nor_clears(books):
    books.catalog()
    books.contract(RAMP)
    first, second = loaded(books).phases
    assert (first.end, first.minimum.amount) == (at("2026-04-16"), 100)
    assert (second.plan, second.seats, second.minimum) == ("team", 4, None)
    assert second.discounts == first.discounts
    assert second.usage["envelopes"].named() == {"price": Decimal("0.005"), "included": 10}


def test_a_phase_that_starts_in_mid_period_is_prorated(books):
    books.catalog()
    books.contract(RAMP)
    books.sweep("2026-04-01T01:00")
    assert books.totals() == ["20.00"]
    books.sweep("2026-05-01T02:00")
    assert [line.amount for line in books.lines() if line.seats][1:] == ["40.00", "-10.00", "20.00"]
