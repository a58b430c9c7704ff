"""Whatever a rating holds, its lines keep their sum, have one sign and fit Stripe's step."""

import random
from decimal import Decimal
from typing import get_args
from uuid import uuid4

import pytest

from onerater.rating.money import round_for_stripe
from onerater.stripe.handover.setting_off import set_off_within_periods
from onerater.usage.measurements import Measurement, Stage
from onerater.usage.ratings import Rating
from tests.books import at

START, END = at("2026-04-01"), at("2026-05-01")


def measured(amount, stage="usage", rate="", currency="EUR", meter="sms"):
    where = (uuid4(), "acme-team", meter if stage == "usage" else "", START, END, 1, Decimal(0))
    rest = (Decimal(0), currency, None, None, None, 1, END)
    return Measurement(*where, Decimal(amount), *rest, stage=stage, rate=rate)


def sent(measurements):
    set_off_within_periods(Rating([], [], measurements=measurements))
    return [m.line_amount for m in measurements]


@pytest.mark.parametrize("currency", ["EUR", "JPY", "KWD"])
def test_the_lines_keep_their_sum_and_have_one_sign(currency):
    dice = random.Random(currency)

    def amount(least):
        return round_for_stripe(Decimal(dice.randint(least, 900)) / 70, currency)

    for _ in range(200):
        rating = [measured(amount(-300), rate=str(n), currency=currency) for n in range(9)]
        rating += [measured(amount(-3000), s, currency=currency) for s in get_args(Stage)[1:]]
        lines, total = sent(rating), sum(m.amount for m in rating)
        assert (sum(lines), sum(map(abs, lines))) == (total, abs(total))
        for m, line in zip(rating, lines, strict=True):
            assert min(m.amount, 0) <= line <= max(m.amount, 0)
            assert round_for_stripe(line, currency) == line


def test_each_of_200_rates_has_its_share_of_the_discount_to_a_cent():
    rates = [measured(Decimal(7 * n) / 100, rate=str(n)) for n in range(200)]
    lines = sent([*rates, measured("-278.60", "discount")])
    assert lines.pop() == 0
    for m, line in zip(rates, lines, strict=True):
        assert abs(line - m.amount * Decimal("0.8")) <= Decimal("0.01")


def test_plain_meters_are_left_as_they_are():
    assert sent([measured(5), measured(-3, meter="calls")]) == [5, -3]
