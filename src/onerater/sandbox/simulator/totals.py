"""An invoice's arithmetic, in minor units: discounts first, then tax, line by line."""

from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_HALF_UP, Decimal
from typing import NamedTuple

from .quirks import Quirks
from .records import Assessment, Discount, Invoice, Line, Plain

NOT_TAXABLE = "txcd_00000000"
EXCLUSIVE_CURRENCIES = ("usd", "cad")
EXEMPTIONS = {"exempt": "customer_exempt", "reverse": "reverse_charge"}


class Tax(NamedTuple):
    rate_id: str
    inclusive: bool
    amount: int
    taxable_amount: int
    reason: str = "standard_rated"


class PricedLine(NamedTuple):
    line: Line
    discounts: dict[str, int]
    taxes: list[Tax]
    # Tax that a manual, inclusive rate put in the price, and that an exempt customer is spared.
    spared: int = 0

    @property
    def total(self) -> int:
        added_tax = sum(tax.amount for tax in self.taxes if not tax.inclusive)
        return self.line.amount - sum(self.discounts.values()) + added_tax - self.spared


def nearest(amount: Decimal) -> int:
    return int(amount.to_integral_value(ROUND_HALF_UP))


def line_amount(quirks: Quirks, exact: Decimal) -> int:
    return int(exact.to_integral_value(ROUND_CEILING)) if quirks.round_lines_up else nearest(exact)


def invoice_total(invoice: Invoice) -> int:
    return sum(priced.total for priced in price_lines(invoice))


def price_lines(invoice: Invoice) -> list[PricedLine]:
    shares: list[dict[str, int]] = [{} for _ in invoice.lines]
    for line, share in zip(invoice.lines, shares, strict=True):
        for discount in line.discounts:
            _spread(discount, invoice.currency, [line], [share])
    for discount in invoice.discounts:
        _spread(discount, invoice.currency, invoice.lines, shares)
    return [_taxed(invoice, *pair) for pair in zip(invoice.lines, shares, strict=True)]


def _spread(
    discount: Discount, currency: str, lines: Sequence[Line], shares: list[dict[str, int]]
) -> None:
    coupon = discount.coupon
    if coupon["amount_off"] and coupon["currency"] != currency:
        return
    bases = {
        position: line.amount - sum(shares[position].values())
        for position, line in enumerate(lines)
        if line.discountable and line.amount > 0 and _covers(coupon, line)
    }
    base_left = sum(bases.values())
    if percent := coupon["percent_off"]:
        amount_left = nearest(base_left * percent / 100)
    else:
        amount_left = min(coupon["amount_off"], base_left)
    for position, base in bases.items():
        share = nearest(Decimal(amount_left * base) / base_left) if base else 0
        shares[position][discount.id] = share
        amount_left, base_left = amount_left - share, base_left - base


def _covers(coupon: Plain, line: Line) -> bool:
    products = ((coupon.on_request or {}).get("applies_to") or {}).get("products")
    return not products or (line.price is not None and line.price["product"] in products)


def _taxed(invoice: Invoice, line: Line, discounts: dict[str, int]) -> PricedLine:
    amount = line.amount - sum(discounts.values())
    if invoice.assessment:
        taxes = _automatic_taxes(invoice.assessment, invoice.currency, line, amount)
        return PricedLine(line, discounts, taxes)
    taxes = taxes_at(line.tax_rates or invoice.default_tax_rates, amount)
    if reason := EXEMPTIONS.get(invoice.customer_details.get("tax_exempt") or ""):
        spared = sum(tax.amount for tax in taxes if tax.inclusive)
        return PricedLine(line, discounts, [_waived(tax, reason) for tax in taxes], spared)
    return PricedLine(line, discounts, taxes)


def _automatic_taxes(assessment: Assessment, currency: str, line: Line, amount: int) -> list[Tax]:
    if not assessment.rates:
        return []
    behavior = line.tax_behavior
    if behavior in (None, "unspecified"):
        behavior = assessment.default_behavior
    inferred = behavior == "inferred_by_currency" and currency not in EXCLUSIVE_CURRENCIES
    [tax] = taxes_at([assessment.rates[inferred or behavior == "inclusive"]], amount)
    reason = assessment.reason
    if reason == "standard_rated" and (line.tax_code or assessment.default_code) == NOT_TAXABLE:
        reason = "not_subject_to_tax"
    return [tax if reason == "standard_rated" else _waived(tax, reason)]


def _waived(tax: Tax, reason: str) -> Tax:
    return tax._replace(amount=0, taxable_amount=0, reason=reason)


def taxes_at(rates: Sequence[Plain], amount: int) -> list[Tax]:
    if not rates:
        return []
    included_percent = sum(rate["percentage"] for rate in rates if rate["inclusive"])
    net = Decimal(amount * 100) / (100 + included_percent)
    return [
        Tax(rate.id, rate["inclusive"], nearest(net * rate["percentage"] / 100), nearest(net))
        for rate in rates
    ]
