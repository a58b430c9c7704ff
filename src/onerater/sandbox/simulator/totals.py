"""An invoice's arithmetic, in minor units: discounts first, then tax, line by line."""

from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_HALF_UP, Decimal
from typing import NamedTuple

from .quirks import Quirks
from .records import Collectable, Invoice, Line

AUTOMATIC_TAX_RATE_ID = "txr_automatic"


class Tax(NamedTuple):
    rate_id: str
    inclusive: bool
    amount: int
    taxable_amount: int


class PricedLine(NamedTuple):
    line: Line
    discounts: dict[str, int]
    taxes: list[Tax]

    @property
    def total(self) -> int:
        added_tax = sum(tax.amount for tax in self.taxes if not tax.inclusive)
        return self.line.amount - sum(self.discounts.values()) + added_tax


def nearest(amount: Decimal) -> int:
    return int(amount.to_integral_value(ROUND_HALF_UP))


def line_amount(quirks: Quirks, exact: Decimal) -> int:
    return int(exact.to_integral_value(ROUND_CEILING)) if quirks.round_lines_up else nearest(exact)


def invoice_total(quirks: Quirks, invoice: Invoice) -> int:
    return sum(priced.total for priced in price_lines(quirks, invoice, invoice.lines))


def price_lines(quirks: Quirks, settings: Collectable, lines: Sequence[Line]) -> list[PricedLine]:
    priced = []
    for line, discounts in zip(lines, _spread_discounts(settings, lines), strict=True):
        discounted = line.amount - sum(discounts.values())
        priced.append(PricedLine(line, discounts, _taxes(quirks, settings, line, discounted)))
    return priced


def _spread_discounts(settings: Collectable, lines: Sequence[Line]) -> list[dict[str, int]]:
    shares: list[dict[str, int]] = [{} for _ in lines]
    for discount in settings.discounts:
        bases = {
            position: line.amount - sum(shares[position].values())
            for position, line in enumerate(lines)
            if line.discountable and line.amount > 0
        }
        base_left = sum(bases.values())
        if percent := discount.coupon["percent_off"]:
            amount_left = nearest(base_left * percent / 100)
        else:
            amount_left = min(discount.coupon["amount_off"], base_left)
        for position, base in bases.items():
            share = nearest(Decimal(amount_left * base) / base_left) if base else 0
            shares[position][discount.id] = share
            amount_left, base_left = amount_left - share, base_left - base
    return shares


def _taxes(quirks: Quirks, settings: Collectable, line: Line, amount: int) -> list[Tax]:
    if settings.automatic_tax:
        percent = Decimal(quirks.automatic_tax_percent)
        rates = [(AUTOMATIC_TAX_RATE_ID, line.tax_behavior == "inclusive", percent)]
    else:
        own_or_default = line.tax_rates or settings.default_tax_rates
        rates = [(rate.id, rate["inclusive"], rate["percentage"]) for rate in own_or_default]
    if not rates:
        return []
    included_percent = sum(percent for _, inclusive, percent in rates if inclusive)
    net = Decimal(amount * 100) / (100 + included_percent)
    return [
        Tax(rate_id, inclusive, nearest(net * percent / 100), nearest(net))
        for rate_id, inclusive, percent in rates
    ]
