"""An invoice of ours before it has a number."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.seller import Seller
from onerater.documents.model import DocumentKind
from onerater.invoices.lines import ZERO, Correction, DocumentKey, Line
from onerater.languages.phrases import Phrase, Wording, wording_in
from onerater.rating.exchange import ExchangeRate
from onerater.rating.money import percent_of, places
from onerater.subscriptions.customer_details import Customer, language_of
from onerater.taxes.rules import Tax

Rate = tuple[str, Decimal]

# How far cumulative rounding can move the tax of one correction.
_ROUNDING_UNITS_MAX = 2


class TaxTotal(NamedTuple):
    """One rate of a document. `net` and `tax` are less what it gives back of earlier ones."""

    rule: Tax
    net: Decimal
    tax: Decimal
    tax_given_back: Decimal
    net_given_back: Decimal


@dataclass(slots=True)
class Draft:
    """A document that is ready to be issued: as a credit note, if its total is negative."""

    key: DocumentKey
    customer: Customer
    subscription: str | None
    currency: str
    due_at: datetime
    lines: list[Line]
    taxes: list[TaxTotal]
    subtotal: Decimal
    tax: Decimal
    po_number: str | None = None
    note: str | Phrase | None = None
    # The invoice that a credit note is raised against.
    credits: DocumentKey | None = None
    replaces: DocumentKey | None = None
    # Set for a document that is entered again after a restore, to be as it was at the time.
    issue_date: date | None = None
    exchange_rate: ExchangeRate | None = None
    reduces_invoices: bool = True

    def words(self, seller: Seller) -> Wording:
        """Returns the language that it is to be issued in."""
        return wording_in(language_of(self.customer, seller))

    @property
    def id(self) -> int:
        return self.key.id

    @property
    def number(self) -> str:
        return self.key.number or ""

    @property
    def total(self) -> Decimal:
        return self.subtotal + self.tax

    @property
    def kind(self) -> DocumentKind:
        return "credit_note" if self.total < 0 or self.credits else "invoice"


def rate_of(tax: Tax | None) -> Rate:
    """Returns its category and percent: taxes that differ only in their reason are one rate."""
    assert tax is not None, "every line has its tax by now"
    return tax.category, tax.percent


def place(lines: list[Line]) -> DocumentKey:
    """Numbers the lines as those of one document, unless they are already."""
    key = lines[0].key.document or DocumentKey()
    for position, line in enumerate(lines, 1):
        line.key.document, line.key.position = key, position
    return key


def total_up(
    customer: Customer,
    subscription: str | None,
    currency: str,
    due_at: datetime,
    lines: list[Line],
    tax_rule: Tax | None = None,
    po_number: str | None = None,
) -> Draft:
    """Makes a draft of the lines. `tax_rule` is for those that have no tax of their own."""
    key, by_rate = place(lines), dict[Rate, list[Line]]()
    for line in lines:
        line.tax = line.tax or tax_rule
        by_rate.setdefault(rate_of(line.tax), []).append(line)
    taxes = [_tax_total(same, currency) for same in by_rate.values()]
    subtotal, tax = _sum(each.net for each in taxes), _sum(each.tax for each in taxes)
    key.unpaid, key.is_our_invoice = max(subtotal + tax, ZERO), subtotal + tax >= 0
    key.po_number = po_number or customer.po_number
    return Draft(
        key, customer, subscription, currency, due_at, lines, taxes, subtotal, tax, key.po_number
    )


def _tax_total(lines: list[Line], currency: str) -> TaxTotal:
    """Totals the lines of one rate. Tax is rounded once, on their sum.

    If they give back more than they charge, it is instead the tax that the corrected invoices
    charged, which rounding again could exceed.
    """
    rule, net = lines[0].tax, _sum(line.amount for line in lines)
    assert rule is not None
    giving = [line for line in lines if line.given_back]
    if not giving:
        return TaxTotal(rule, net, percent_of(net, rule.percent, currency), ZERO, ZERO)
    named = [each for line in giving for each in line.corrections_of_others()]
    named = [each for each in named if _fits(each, rule.percent, currency)]
    net_given = _sum(line.given_back for line in giving)
    # Seats that an earlier system billed have no line here whose tax could be given back.
    tax_given = percent_of(net_given - _sum(c.amount for c in named), rule.percent, currency)
    tax_given += _sum(each.tax for each in named)
    if net > 0 and net_given > 0:
        tax = percent_of(net, rule.percent, currency)
    else:
        tax = percent_of(net + net_given, rule.percent, currency) - tax_given
    return TaxTotal(rule, net, tax, tax_given, net_given)


def _fits(correction: Correction, percent: Decimal, currency: str) -> bool:
    """Tells whether its tax is at this rate. Earlier versions gave back at the rate of the day."""
    if not correction.is_inferred:
        return True
    off = abs(correction.tax - percent_of(correction.amount, percent, currency))
    return off.scaleb(places(currency)) <= _ROUNDING_UNITS_MAX


def _sum(amounts: Iterable[Decimal]) -> Decimal:
    return sum(amounts, ZERO)
