"""What a contract's discounts take off a period's usage."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec import Struct

_NONE, _ALL = Fraction(0), Fraction(1)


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
    spared = share_spared(portions, taken_by_fees) if taken_by_fees > 0 else _ALL
    costs = []
    for run in discounted_alike(portions):
        left = [portion.cost for portion in run]
        for each, off in amounts_off(as_one(run), spared):
            # An amount is spread by time, and a percentage by what is left.
            weights = left if each.amount is None else [portion.share for portion in run]
            if len(run) == 1:
                left = [left[0] - off]
            elif off:
                left = [x - off * w / sum(weights) for x, w in zip(left, weights, strict=True)]
        costs += left
    return costs


def discounted_alike(portions: Sequence[Portion]) -> list[list[Portion]]:
    """Groups neighbours with the same discounts on usage: a change of other terms cuts none."""
    runs = groupby(portions, lambda p: [each for each in p.discounts if each.on != "fees"])
    return [list(run) for _, run in runs]


def as_one(run: Sequence[Portion]) -> Portion:
    first, *others = run
    share = sum((each.share for each in others), first.share)
    return Portion(share, sum((each.cost for each in others), first.cost), first.discounts)


def amounts_off(portion: Portion, spared: Fraction) -> Iterator[tuple[Discount, Fraction]]:
    """Yields what each discount takes off. Of an amount on all, the fees have `spared` a share."""
    left = portion.cost
    for each in portion.discounts:
        if each.on == "fees":
            continue
        if each.amount is None:
            off = max(left, _NONE) * Fraction(each.percent or 0) / 100
        else:
            off = Fraction(each.amount) * portion.share * (spared if each.on == "all" else 1)
        yield each, off
        left -= off


def usage_discount(cost: Fraction, discounted: Sequence[Fraction]) -> Fraction:
    """Returns what comes off the period's cost: never more than all of it."""
    return min(max(cost - sum(discounted[1:], discounted[0]), _NONE), cost)


def taken_by_other_discounts(
    fees: Fraction, share: Fraction, discounts: Sequence[Discount]
) -> Fraction:
    """Returns what these take off the fees of a share of a period, except for amounts on all."""
    left, taken = max(fees, _NONE), _NONE
    for each in discounts:
        off = Fraction(each.amount or 0) * share + left * Fraction(each.percent or 0) / 100
        off = min(off, left)
        left -= off
        taken += _NONE if each.is_shared_with_fees else off
    return taken


def share_spared(portions: Sequence[Portion], taken_by_fees: Fraction) -> Fraction:
    """Returns what share of the amounts on all the fees have left for usage."""
    allowed = sum(
        Fraction(each.amount or 0) * share
        for share, _, discounts in portions
        for each in discounts
        if each.is_shared_with_fees
    )
    return max(1 - taken_by_fees / allowed, _NONE) if allowed else _NONE
