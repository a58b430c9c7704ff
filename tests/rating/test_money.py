from datetime import timedelta
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onerater.errors import InvalidInputError, RefusedError
from onerater.rating import money


@pytest.mark.parametrize(
    ("amount", "currency", "written"),
    [
        ("12.5", "EUR", "12.50"),
        ("0.005", "EUR", "0.01"),
        ("-0.005", "EUR", "-0.01"),
        ("-0.004", "EUR", "0.00"),
        ("676.5", "JPY", "677"),
        ("1E+3", "jpy", "1000"),
        ("1.2345", "KWD", "1.235"),
        ("0.00499999999999999999999999999999999", "EUR", "0.00"),
        ("1" * 40 + ".005", "EUR", "1" * 40 + ".01"),
    ],
)
def test_halves_round_away_from_zero_at_any_magnitude(amount, currency, written):
    assert money.format_money(Decimal(amount), currency) == written


@given(st.decimals(-(10**9), 10**9, places=4))
def test_rounding_agrees_with_the_decimal_module(amount):
    expected = amount.quantize(Decimal("0.01"), ROUND_HALF_UP)
    assert money.round_money(amount, "EUR") == expected
    assert money.round_money(Fraction(amount), "EUR") == expected


@pytest.mark.parametrize("currency", ["EURO", "", "XAU", "XXX"])
def test_only_real_currencies_have_places(currency):
    with pytest.raises(InvalidInputError, match="ISO 4217"):
        money.places(currency)


def test_tax_rounds_half_up():
    assert money.percent_of(Decimal("1460.50"), Decimal(25), "EUR") == Decimal("365.13")


def test_proration_is_exact():
    assert money.prorate(Decimal(910), timedelta(days=21), timedelta(days=91)) == 210
    assert money.prorate(Decimal(1), timedelta(0, 0, 1), timedelta(0, 3)) == Fraction(1, 3_000_000)


@pytest.mark.parametrize(
    ("quantity", "written"),
    [("1E+3", "1000"), ("1.500", "1.5"), ("-0.0", "0"), ("1E-9", "0.000000001"), ("7" * 40,) * 2],
)
def test_quantities_are_written_plainly(quantity, written):
    assert money.format_quantity(Decimal(quantity)) == written


def test_typed_amounts_take_the_places_of_their_currency():
    assert str(money.parse_money(" -12.5 ", "EUR")) == "-12.50"
    assert str(money.parse_money("677.00", "JPY")) == "677"


@pytest.mark.parametrize("text", ["1.005", "1,000", "NaN", "1e3", "", "1_0", "9" * 19])
def test_doubtful_amounts_are_refused(text):
    with pytest.raises(InvalidInputError):
        money.parse_money(text, "EUR")


@pytest.mark.parametrize(
    ("exact", "currency", "rounded", "sent"),
    [
        ("12.3449", "KWD", "12.340", 12340),
        ("12.345", "KWD", "12.350", 12350),
        ("899.5", "ISK", "900", 90000),
        ("5", "UGX", "5", 500),
        ("677", "JPY", "677", 677),
        ("10.495", "MGA", "10.00", 10),
        ("-12.505", "eur", "-12.51", -1251),
    ],
)
def test_stripe_amounts_are_rounded_once_to_its_step(exact, currency, rounded, sent):
    amount = money.round_for_stripe(Decimal(exact), currency)
    assert str(amount) == rounded
    assert money.to_stripe(amount, currency) == sent
    assert str(money.from_stripe(sent, currency)) == rounded


def test_conversion_to_and_from_stripe_never_rounds():
    with pytest.raises(RefusedError):
        money.to_stripe(Decimal("12.345"), "KWD")
    assert money.from_stripe(90050, "ISK") == Decimal("900.5")
