"""What a contract's discounts take off a period's usage."""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Literal, NamedTuple

from msgspec import Struct

_NONE = Fraction(0)


class Discount(Struct, frozen=True, omit_defaults=True):
    """It has either a percentage or an amount for each period."""

    on: Literal["fees", "usage", "all"]
    percent: Decimal | None = None
    amount: Decimal | None = None

    @property
    def is_shared_with_fees(self) -> bool:
        """Whether usage gets only what the fees leave of it."""
        return self.on == "all" and self.amount is not None


class Portion(NamedTuple):
    """The part of a period that one phase covers."""

    # Of a whole period's length.
    share: Fraction
    # What the usage in it costs.
    cost: Fraction
    discounts: Sequence[Discount]


def costs_after_discounts(portions: Sequence[Portion], taken_by_fees: Fraction) -> list[Fraction]:
    """Applies each portion's discounts in order, each to what is left.

    An amount can exceed its own portion's cost, and then comes off the rest of the period.
    `taken_by_fees` is what the period's fees have used of the amounts on all.
    """
    spared = _share_spared(portions, taken_by_fees) if taken_by_fees > 0 else 1
    costs = []
    for share, left, discounts in portions:
        for each in discounts:
            if each.on == "fees":
                continue
            if each.amount is not None:
                left -= Fraction(each.amount) * share * (spared if each.on == "all" else 1)
            elif each.percent is not None and left > 0:
                left *= Fraction(100 - each.percent) / 100
        costs.append(left)
    return costs


def usage_discount(cost: Fraction, discounted: Sequence[Fraction]) -> Fraction:
    """Returns what comes off the period's cost: never more than all of it."""
    return min(max(cost - sum(discounted[1:], discounted[0]), _NONE), cost)


def taken_by_other_discounts(
    fees: Fraction, share: Fraction, discounts: Sequence[Discount]
) -> Fraction:
    """Returns what comes off the fees for a share of a period, except by amounts on all."""
    left, taken = max(fees, _NONE), _NONE
    for each in discounts:
        if each.on != "usage":
            off = Fraction(each.amount or 0) * share + left * Fraction(each.percent or 0) / 100
            off = min(off, left)
            left -= off
            taken += _NONE if each.is_shared_with_fees else off
    return taken


def _share_spared(portions: Sequence[Portion], taken_by_fees: Fraction) -> Fraction:
    allowed = sum(
        Fraction(each.amount or 0) * share
        for share, _, discounts in portions
        for each in discounts
        if each.is_shared_with_fees
    )
    return max(1 - taken_by_fees / allowed, _NONE) if allowed else _NONE
