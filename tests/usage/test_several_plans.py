"""Several plans on one subscription, and one plan in several currencies."""

import pytest

from onerater.audit.run import audit
from onerater.errors import InvalidInputError, RefusedError
from onerater.explain.lines import explain_invoice
from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price
from onerater.usage.blocked import blocked_usage_of
from tests.books import plan

TEAM = plan(seat_price=None, envelopes="1", calls="5")
IN_DOLLARS = """
[plans.team.currencies.USD]
seat_price = "12.00"
usage.envelopes = { model = "unit", price = "2" }
"""


def with_second_product(books, **usage):
    books.catalog(TEAM, plan("extra", None, **usage))
    books.subscribe()
    books.sql("UPDATE terms SET extra_plans = '{extra}'")
    books.use(10, "2026-04-02")
    books.use(None, "2026-04-02", "calls")


def verified(books):
    assert audit(books.engine).violations == []
    assert all(explain_invoice(books.engine, each.number).agrees for each in books.invoices())
    return [(line.meter, line.amount) for line in books.lines()]


def test_each_plan_prices_its_own_meters(books):
    with_second_product(books, senders="50")
    assert books.use("ada", "2026-04-02", "senders").accepted == 1
    books.sweep("2026-05-01")
    assert verified(books) == [("calls", "5.00"), ("envelopes", "10.00"), ("senders", "50.00")]


@pytest.mark.parametrize(("remedy", "billed"), [("catalog", "10.00"), ("agreement", "20.00")])
def test_a_meter_that_two_plans_price_waits_until_one_is_chosen(books, remedy, billed):
    with_second_product(books, envelopes="3", senders="50")
    books.sweep("2026-05-02")
    assert verified(books) == [("calls", "5.00")]
    with books.engine.db.connection() as connection:
        assert "plans team and extra each price envelopes" in str(
            blocked_usage_of(connection, ["acme-team"])
        )
    if remedy == "catalog":
        books.catalog(TEAM, plan("extra", None, senders="50"))
    else:
        terms = {"plan": "extra", "meter": "envelopes", "usage_price": {"price": "2"}}
        negotiate_price(books.engine, "acme", PriceAgreement(**terms, effective_from="2026-04-01"))
    books.sweep("2026-06-01")
    assert verified(books) == [("calls", "5.00"), ("envelopes", billed)]


def test_a_currency_added_later_prices_blocked_periods_and_has_its_own_agreements(books):
    books.catalog(plan(envelopes="1"))
    books.subscribe()
    negotiate_price(books.engine, "acme", PriceAgreement(plan="team", seat_price="1"))
    books.sql("UPDATE subscriptions SET currency = 'USD'")
    books.use(10, "2026-04-02")
    books.move_to("2026-04-20")
    with books.engine.db.connection() as connection:
        assert "[plans.team.currencies.USD]" in str(blocked_usage_of(connection, ["acme-team"]))
    books.catalog(plan(envelopes="1"), IN_DOLLARS)
    allowance = PriceAgreement(plan="team", meter="envelopes", usage_price={"included": 4})
    assert negotiate_price(books.engine, "acme", allowance).agreement.currency == "USD"
    books.sweep("2026-05-01")
    assert verified(books) == [(None, "12.00"), (None, "12.00"), ("envelopes", "12.00")]


def test_we_can_bill_a_subscription_in_a_further_currency(books):
    books.catalog(plan(envelopes="1"), IN_DOLLARS)
    with pytest.raises(RefusedError, match="not sold in GBP"):
        books.subscribe(currency="gbp")
    books.subscribe(currency="usd")
    books.sweep("2026-04-01")
    assert [(each.total, each.currency) for each in books.invoices()] == [("12.00", "USD")]


def test_each_currency_must_price_the_same_things(books):
    with pytest.raises(InvalidInputError, match=r"usage\.calls in both EUR and currencies\.USD"):
        books.catalog(plan(envelopes="1", calls="1"), IN_DOLLARS)
