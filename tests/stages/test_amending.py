"""An amendment that reaches back is billed as the difference that it makes to each stage."""

from tests.corrections.shorthand import assert_sound
from tests.stages.shorthand import FIFTH_OFF, MINIMUM, billed_at, contract, for_period, sign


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
