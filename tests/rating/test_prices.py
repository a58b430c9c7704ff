from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onerater.errors import InvalidInputError
from onerater.rating.prices import parse_usage_price

TIERS = [
    {"up_to": 5, "price": "5", "flat": "10"},
    {"up_to": 10, "price": "4", "flat": "20"},
    {"price": "3", "flat": "30"},
]
GRADUATED = {"model": "graduated", "tiers": TIERS}
VOLUME = {"model": "volume", "tiers": TIERS}
PACKAGE = {"model": "package", "size": 100, "price": "2.50"}
UNIT = {"model": "unit", "price": "0.000000000125"}
MODELS = [GRADUATED, VOLUME, PACKAGE, UNIT]


@pytest.mark.parametrize(
    ("price", "quantity", "amount"),
    [
        (GRADUATED, "12", "111"),
        (GRADUATED, "5", "35"),
        (GRADUATED, "5.5", "57"),
        (GRADUATED | {"included": 20}, "32", "111"),
        (VOLUME, "12", "66"),
        (VOLUME, "10", "60"),
        (VOLUME | {"included": 2}, "12", "60"),
        (PACKAGE, "200", "5"),
        (PACKAGE, "200.000001", "7.5"),
        (PACKAGE | {"included": 50}, "150", "2.5"),
        (UNIT, "8", "0.000000001"),
    ],
)
def test_each_model_prices_its_examples(price, quantity, amount):
    assert parse_usage_price(price).amount(Decimal(quantity)) == Decimal(amount)


@pytest.mark.parametrize("price", MODELS)
@pytest.mark.parametrize(("included", "quantity"), [(0, 0), (0, -3), (20, 15), (20, 20)])
def test_no_billable_usage_costs_nothing_not_even_a_flat_fee(price, included, quantity):
    assert parse_usage_price(price | {"included": included}).amount(Decimal(quantity)) == 0


def test_amounts_stay_exact_beyond_28_digits():
    quantity = Decimal("123456789012345678901234567890.123456789")
    assert parse_usage_price(UNIT).amount(quantity) == Fraction(quantity) * Fraction(UNIT["price"])
    assert parse_usage_price(PACKAGE).amount(Decimal(10**40 + 1)) == Fraction(5, 2) * (10**38 + 1)


def test_steps_show_the_arithmetic():
    assert parse_usage_price(GRADUATED | {"included": 3}).steps(Decimal(15)) == [
        ("Included", 3, 0, 0, 0),
        ("Up to 5", 5, 5, 10, 35),
        ("Over 5, up to 10", 5, 4, 20, 40),
        ("Over 10", 2, 3, 30, 36),
    ]


@given(st.integers(0, 30), st.integers(0, 10))
def test_graduated_agrees_with_pricing_unit_by_unit(quantity, included):
    costs = [15, 5, 5, 5, 5, 24, 4, 4, 4, 4, 33] + [3] * 30
    price = parse_usage_price(GRADUATED | {"included": included})
    assert price.amount(Decimal(quantity)) == sum(costs[: max(0, quantity - included)])


@pytest.mark.parametrize("mapping", MODELS)
def test_a_price_survives_json(mapping):
    price = parse_usage_price(mapping)
    assert parse_usage_price(price.model_dump(mode="json")) == price


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"price": "1"}, "add model"),
        ({"model": "tiered"}, "one of unit"),
        (UNIT | {"include": 5}, "did you mean included"),
        (UNIT | {"price": "-1"}, "greater than or equal to 0"),
        (UNIT | {"price": "NaN"}, "finite"),
        (UNIT | {"price": "0,5"}, "point for decimals"),
        (UNIT | {"price": True}, "plain number"),
        (UNIT | {"price": "1e999999"}, "at most 18 digits"),
        (PACKAGE | {"size": 0}, "greater than 0"),
        (VOLUME | {"tiers": []}, "no up_to"),
        (VOLUME | {"tiers": TIERS[:2]}, "no up_to"),
        (VOLUME | {"tiers": [TIERS[2], TIERS[2]]}, "every tier but the last"),
        (VOLUME | {"tiers": [TIERS[0], *TIERS]}, "greater than the one before"),
        (VOLUME | {"tiers": [{"up_to": 1}, TIERS[2]]}, r"tiers\[1\]: add a price"),
    ],
)
def test_a_doubtful_price_is_refused_with_its_fix(mapping, message):
    with pytest.raises(InvalidInputError, match=message):
        parse_usage_price(mapping)
