"""An invoice of ours before it has a number."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from onerater.catalog.pricebook import PriceBook
from onerater.invoicing.numbering import DocumentKind
from onerater.invoicing.tax import Tax
from onerater.rating.money import EXACT, percent_of, round_money
from onerater.subscriptions.customers import Customer
from onerater.usage.measurements import Measurement


@dataclass(slots=True)
class LineKey:
    """Filled in at issue, so a line can adjust one that is issued in the same run."""

    invoice: int = 0
    position: int = 0


@dataclass(slots=True)
class Line:
    kind: str
    description: str
    quantity: Decimal | int
    amount: Decimal
    unit_price: Decimal | None = None
    period_start: datetime | None = None
    period_end: datetime | None = None
    meter: str | None = None
    plan: str | None = None
    catalog_version: int | None = None
    negotiated_price: int | None = None
    measurement: Measurement | None = None
    charge: int | None = None
    key: LineKey | None = None
    adjusts: LineKey | None = None


def charge_line(
    description: str,
    quantity: Decimal,
    unit_price: Decimal,
    currency: str,
    charge: int | None = None,
) -> Line:
    amount = round_money(EXACT.multiply(quantity, unit_price), currency)
    return Line("adjustment", description, quantity, amount, unit_price, charge=charge)


def usage_line(measurement: Measurement, book: PriceBook) -> Line:
    return Line(
        "usage",
        measurement.description(book),
        measurement.quantity,
        measurement.line_amount,
        None,
        measurement.period_start,
        measurement.period_end,
        measurement.meter,
        measurement.plan,
        measurement.catalog_version,
        measurement.negotiated_price,
        measurement,
    )


@dataclass(slots=True)
class Draft:
    """One whose total is negative is issued as a credit note."""

    customer: Customer
    subscription: str | None
    currency: str
    due_at: datetime
    lines: list[Line]
    tax_rule: Tax
    subtotal: Decimal
    tax: Decimal
    po_number: str | None = None
    note: str | None = None
    # The invoice that a credit note is raised against.
    credits: int | None = None
    # Filled in at issue.
    id: int = 0
    number: str = ""

    @property
    def total(self) -> Decimal:
        return self.subtotal + self.tax

    @property
    def kind(self) -> DocumentKind:
        return "credit_note" if self.total < 0 or self.credits else "invoice"


def total_up(
    customer: Customer,
    subscription: str | None,
    currency: str,
    due_at: datetime,
    lines: list[Line],
    tax_rule: Tax,
    po_number: str | None = None,
) -> Draft:
    """Tax is rounded once, on the sum of the lines."""
    subtotal = sum((line.amount for line in lines), Decimal(0))
    tax = percent_of(subtotal, tax_rule.percent, currency)
    po_number = po_number or customer.po_number
    return Draft(
        customer, subscription, currency, due_at, lines, tax_rule, subtotal, tax, po_number
    )
