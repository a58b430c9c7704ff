"""Lines that are corrected together, because discounts, shortfalls and credit tie their amounts.

A pool is a period's usage with its later stages, or a period's fees with their discount. Only
what a bill takes off the pool as a whole is given back of earlier invoices.
"""

from collections.abc import Sequence
from decimal import ROUND_DOWN, Decimal

from onerater.invoices.left_to_give_back import Charged
from onerater.invoices.lines import ZERO, Correction, Line, net_of


def limit_to_what_is_left(lines: Sequence[Line], earlier: Sequence[Charged]) -> None:
    """Limits unused time so that a pool of fees gives back no more than is left of it."""
    excess = -net_of(lines) - sum((each.left for each in earlier), ZERO)
    if excess <= 0 or any(line.seat_period for line in lines):
        return
    # A discount that grew gives back too, but only what unused time could not.
    for line in sorted(lines, key=lambda line: line.type != "unused_time"):
        if line.amount < 0 and (kept := min(excess, -line.amount)):
            line.amount, line.unit_price, excess = line.amount + kept, None, excess - kept


def share_one_tax(lines: Sequence[Line], earlier: Sequence[Charged]) -> None:
    """Gives the lines the tax and address of their net amount, so that they cancel out exactly.

    That is the tax of the charges if it is positive, and otherwise of what it gives back.
    """
    if net_of(lines) >= 0:
        first = next((line for line in lines if line.amount > 0), lines[0])
        tax, address = first.tax, first.former_address
    else:
        tax, address = next((each.tax for each in earlier if each.left), lines[0].tax), ()
    for line in lines:
        line.tax, line.former_address = tax, address


def spread_discounts(
    lines: Sequence[Line], beside: Sequence[Charged]
) -> dict[Line, list[Correction]]:
    """Sets each discount against the charges beside it in proportion, as far as they reach."""
    shortfalls = {line.key for line in lines if line.type == "shortfall"}
    discounted = [each for each in beside if each.key not in shortfalls]
    return {
        line: _in_proportion(-line.amount, discounted)
        for line in lines
        if line.traits.is_discount and line.amount < 0
    }


def sources_for(line: Line, beside: list[Charged], earlier: list[Charged]) -> list[Charged]:
    """Returns what it takes from: the same bill, then earlier lines, first those of its meter."""
    return beside + sorted(earlier, key=lambda each: not each.row or each.row.meter != line.meter)


def _in_proportion(amount: Decimal, sources: Sequence[Charged]) -> list[Correction]:
    taken, left = [], sum((each.left for each in sources), ZERO)
    amount = min(amount, left)
    for source in sources:
        if source.left:
            exact = (amount * source.left / left).quantize(source.left, ROUND_DOWN)
            left -= source.left
            if share := max(exact, amount - left):
                taken.append(source.take(share))
                amount -= share
    return taken
