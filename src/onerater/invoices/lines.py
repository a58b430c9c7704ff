"""A line of an invoice of ours before it is stored, and the keys by which lines name others."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.pricebook import PriceBook
from onerater.invoices.line_types import TRAITS, LineKind, LineType, Traits
from onerater.invoices.tax import Taxes
from onerater.languages.phrases import Phrase, wording_in
from onerater.rating.money import EXACT, round_money
from onerater.subscriptions.customer_details import Customer
from onerater.taxes.rules import Tax
from onerater.usage.measurements import Measurement, line_quantity, line_rate

ZERO = Decimal(0)

# Fields of a customer, with their values.
Address = tuple[tuple[str, str | None], ...]


@dataclass(slots=True, eq=False)
class DocumentKey:
    """Names a document. A draft's is filled in at issue, so a line can name a draft too."""

    id: int = 0
    number: str | None = None
    # Only an invoice of ours can be named by `credits` and reduced by a credit note.
    is_our_invoice: bool = False
    # What is due or written off.
    unpaid: Decimal = ZERO
    buyer: dict[str, str] | None = None
    po_number: str | None = None


@dataclass(slots=True, eq=False)
class LineKey:
    """Names a line. It is filled in once the line is on a draft."""

    document: DocumentKey | None = None
    position: int = 0

    @property
    def stored(self) -> tuple[int, int]:
        assert self.document is not None and self.document.id, "it is issued by now"
        return self.document.id, self.position


class FeePeriod(NamedTuple):
    """Names the fees of one period, with their prorations."""

    subscription: str
    period_end: datetime


class Correction(NamedTuple):
    """What a line gives back of a line that charged. The schema explains each column."""

    of: LineKey
    amount: Decimal
    tax: Decimal = ZERO
    is_inferred: bool = False


@dataclass(slots=True, eq=False)
class Line:
    type: LineType
    # A user's own text, or a phrase of ours, which is put into the document's language.
    wording: str | Phrase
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
    rate: str | None = field(default=None, kw_only=True)
    charge: int | None = None
    term: int | None = None
    # On a fee, its proration or its discount.
    item: str | None = None
    seats: int | None = None
    seat_price: Decimal | None = None
    # The subscription and the end of the period, on a proration of seats that we did not bill.
    seat_period: tuple[str, datetime] | None = None
    # On every fee line of a period that has a discount, since they are corrected together.
    fee_pool: FeePeriod | None = None
    tax: Tax | None = None
    # On late usage from before the customer moved country, which has an invoice of its own.
    former_address: Address = ()
    key: LineKey = field(default_factory=LineKey)
    adjusts: LineKey | None = None
    rest_of: LineKey | None = None
    corrects: tuple[Correction, ...] = ()

    @property
    def description(self) -> str:
        """In English, for messages to the seller."""
        return wording_in("en").text_of(self.wording)

    def qualify(self, key: str) -> None:
        """Adds to its wording, as in `, unused time`."""
        self.wording = Phrase(key, {"line": self.wording})

    @property
    def traits(self) -> Traits:
        return TRAITS[self.type]

    @property
    def kind(self) -> LineKind:
        return TRAITS[self.type].kind

    @property
    def given_back(self) -> Decimal:
        """What it gives back of earlier documents. Negative where it undoes a correction."""
        if self.amount >= 0 and self.type != "credit":
            return ZERO
        own = (each.amount for each in self.corrects if each.of.document is self.key.document)
        return -self.amount - sum(own, ZERO)

    def corrections_of_others(self) -> list[Correction]:
        """Returns its corrections of lines on other documents."""
        return [each for each in self.corrects if each.of.document is not self.key.document]


def net_of(lines: Iterable[Line]) -> Decimal:
    return sum([line.amount for line in lines], ZERO)


def charge_line(
    wording: str | Phrase,
    quantity: Decimal,
    unit_price: Decimal,
    currency: str,
    charge: int | None = None,
) -> Line:
    amount = round_money(EXACT.multiply(quantity, unit_price), currency)
    return Line("charge", wording, quantity, amount, unit_price, charge=charge)


def purchase_wording(amount: Decimal, currency: str) -> Phrase:
    figures = {"amount": round_money(amount, currency)}
    return Phrase("line.prepaid_purchase", {"currency": currency}, figures)


def usage_line(measurement: Measurement, book: PriceBook) -> Line:
    return Line(
        measurement.line_type,
        measurement.wording(book),
        line_quantity(measurement.stage, measurement.quantity, measurement.amount),
        measurement.line_amount,
        None if measurement.already_credited or measurement.set_off else measurement.unit_price,
        measurement.period_start,
        measurement.period_end,
        measurement.meter or None,
        measurement.plan,
        measurement.catalog_version,
        measurement.negotiated_price,
        measurement,
        rate=line_rate(measurement.strand),
    )


def tax_of(
    line: Line,
    taxes: Taxes,
    customer: Customer,
    zone: str,
    issued_at: datetime,
    *,
    is_reissue: bool = False,
) -> Tax:
    """Decides the tax of a line that charges. `zone` is its subscription's."""
    start, end = line.period_start, line.period_end
    if start and end:
        return taxes.for_period(customer, start, end, zone, issued_at, is_reissue=is_reissue)
    return taxes.at_issue(customer, issued_at)
