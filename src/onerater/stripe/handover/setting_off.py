"""Setting what a period gives back against what it charges, before any of it goes to Stripe.

Stripe takes lines one by one, and perhaps no negative one. So each charge is sent less its share
of the discount or credit, and is right whichever of the other lines arrive.
"""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import get_args

from onerater.rating.money import round_for_stripe
from onerater.usage.measurements import Measurement, PeriodKey, Stage
from onerater.usage.ratings import Rating

_ZERO = Decimal(0)


def set_off_within_periods(rating: Rating) -> None:
    """Sets `set_off` on the new measurements of each period that has rates or later stages."""
    periods: dict[PeriodKey, list[Measurement]] = defaultdict(list)
    for m in rating.measurements:
        periods[m.subscription, m.period_start].append(m)
    for period, fresh in periods.items():
        earlier = rating.measured.get(period, {})
        if any(s.rate or s.stage != "usage" for s in (*earlier, *(m.strand for m in fresh))):
            # Not zero only where a restore has brought back some of one rating's lines.
            _take_off(fresh, sum((each.set_off for each in earlier.values()), _ZERO))
            _cancel_stage_by_stage(fresh)


def _cancel_stage_by_stage(measurements: Sequence[Measurement]) -> None:
    """Leaves lines of one sign only. A discount comes off the usage, and not off a shortfall."""
    reached: list[Measurement] = []
    for stage in get_args(Stage):
        reached += [m for m in measurements if m.stage == stage]
        charged = sum((m.line_amount for m in reached if m.line_amount > 0), _ZERO)
        given = -sum((m.line_amount for m in reached if m.line_amount < 0), _ZERO)
        _take_off(reached, min(charged, given))
        _take_off(reached, -min(charged, given))


def _take_off(measurements: Sequence[Measurement], amount: Decimal) -> None:
    """Takes the amount off the lines of its sign in proportion, as far as they reach."""
    lines = [m for m in measurements if m.line_amount * amount > 0]
    whole = sum((m.line_amount for m in lines), _ZERO)
    passed = taken = _ZERO
    for m in lines:
        # Rounding the running total keeps the sum exact, and each share within its line.
        passed += m.line_amount
        part = min(Fraction(amount) / Fraction(whole), Fraction(1))
        share = round_for_stripe(part * Fraction(passed), m.currency) - taken
        m.set_off -= share
        taken += share
