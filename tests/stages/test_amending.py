"""An amendment that reaches back is billed as the difference that it makes to each stage."""

from onerater.audit.derived_findings import refresh_findings
from onerater.findings.listing import list_findings
from tests.books import plan
from tests.corrections.shorthand import assert_sound
from tests.stages.shorthand import (
    FIFTH_OFF,
    MINIMUM,
    WITH_TEXTS,
    billed_at,
    contract,
    for_period,
    sign,
)


def test_terms_can_be_added_to_a_billed_period_and_taken_away_again(books):
    sign(books, "")
    books.use(1000, "2026-04-03")
    books.sweep("2026-05-01")
    books.contract(contract('usage.envelopes = { price = "2" }\n' + FIFTH_OFF), correct=True)
    assert_sound(books)
    books.sweep("2026-06-01")
    assert for_period(books) == {"usage": "2000.00", "discount": "-400.00"}
    books.contract(contract(""), correct=True)
    lines = [("usage_correction", "-1000.00"), ("usage_discount", "400.00")]
    assert billed_at(books, "2026-07-01") == lines
    assert_sound(books)


def test_a_shortfall_is_given_back_with_its_minimum(books):
    sign(books, MINIMUM, tax="19")
    books.sweep("2026-05-01")
    books.contract(contract(""), correct=True)
    books.sweep("2026-06-01")
    assert books.totals() == ["2380.00", "-2380.00"]
    assert_sound(books)


def test_a_period_waits_whole_while_a_contracts_price_does_not_fit_the_catalog(books):
    sign(books, 'usage.envelopes = { price = "2" }\n' + MINIMUM)
    tiered = 'model = "graduated", tiers = [{ price = "1" }]'
    books.catalog(plan(seat_price=None, envelopes=tiered, texts="1"), meters=WITH_TEXTS)
    books.sweep("2026-05-10")
    books.use(100, "2026-05-03")
    books.use(50, "2026-05-03", "texts")
    assert billed_at(books, "2026-06-01") == []
    refresh_findings(books.engine)
    assert "does not fit" in " ".join(each.cause for each in list_findings(books.engine).items)
    assert_sound(books)
    fitting = 'usage.envelopes = { model = "unit", price = "2" }\n'
    books.contract(contract(fitting + MINIMUM), correct=True)
    books.sweep("2026-07-01")
    assert for_period(books, "2026-05-01") == {"usage": "250.00", "shortfall": "1750.00"}
    assert_sound(books)
