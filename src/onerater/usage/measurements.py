"""A measurement: one priced quantity of one meter in one period, as it is stored."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple, NotRequired, TypedDict
from uuid import UUID

from onerater.catalog.pricebook import PriceBook
from onerater.languages.phrases import Phrase
from onerater.rating.money import format_quantity, round_money
from onerater.rating.prepaid import is_named_by_a_person
from onerater.rating.rates import usage_name

# In the order in which they apply.
Stage = Literal["usage", "discount", "shortfall", "prepaid"]
# The schema explains both.
Timing = Literal["early", "rest"]
UsageLineType = Literal[
    "usage",
    "early_usage",
    "late_usage",
    "usage_correction",
    "usage_discount",
    "shortfall",
    "prepaid_draw",
]

_PHRASES = {
    "usage": "line.plain",
    "early_usage": "line.early_usage",
    "late_usage": "line.late_usage",
    "usage_correction": "line.usage_correction",
}
_STAGE_LINES: dict[Stage, UsageLineType] = {
    "discount": "usage_discount",
    "shortfall": "shortfall",
    "prepaid": "prepaid_draw",
}


class Strand(NamedTuple):
    """What a run of parts measures in one period: a meter at one rate, or a later stage."""

    stage: Stage
    meter: str
    rate: str = ""


class Share(TypedDict):
    """One plan's turn in a period whose plan changed, with the running total at its end."""

    until: str
    total: str
    plan: str | None
    catalog_version: int | None
    negotiated_price: int | None
    # See `Stretch`. An allowance per seat has a share even where the plan did not change.
    passed: NotRequired[str]
    seats: NotRequired[int]
    # What the contract changed of the price.
    keys: NotRequired[object]


class Measured(NamedTuple):
    """What the earlier measurements of one strand add up to."""

    parts: int = 0
    quantity: Decimal = Decimal(0)
    amount: Decimal = Decimal(0)
    # Given by credit notes, and not yet set against a correction.
    credit_left: Decimal = Decimal(0)
    price: tuple[object, ...] = ()
    shares: list[Share] | None = None
    set_off: Decimal = Decimal(0)
    is_all_early: bool = False


# A subscription, and the start of one of its usage periods.
PeriodKey = tuple[str, datetime]
MeasuredPeriods = Mapping[PeriodKey, Mapping[Strand, Measured]]


@dataclass(slots=True)
class Measurement:
    """The schema explains each column."""

    id: UUID
    subscription: str
    meter: str
    period_start: datetime
    period_end: datetime
    part: int
    quantity: Decimal
    amount: Decimal
    already_credited: Decimal
    currency: str
    plan: str | None
    catalog_version: int | None
    negotiated_price: int | None
    watermark: int | None
    rated_at: datetime
    replaces: UUID | None = None
    stripe_item_id: str | None = None
    invoiced_on: int | None = None
    shares: list[Share] | None = None
    unit_price: Decimal | None = None
    stage: Stage = "usage"
    rate: str = ""
    set_off: Decimal = Decimal(0)
    contract: int | None = None
    basis: object = None
    timing: Timing | None = None
    full_seconds: Decimal | None = None

    @property
    def strand(self) -> Strand:
        return Strand(self.stage, self.meter, self.rate)

    @property
    def line_amount(self) -> Decimal:
        return self.amount + self.already_credited + self.set_off

    @property
    def line_type(self) -> UsageLineType:
        return usage_line_type(
            self.stage, self.part, self.quantity, self.amount, self.replaces, self.timing
        )

    def wording(self, book: PriceBook, *, with_quantity: bool = False) -> Phrase:
        """Describes its line, and says why that carries less than was measured, if it does."""
        phrase = self._subject(book)
        if with_quantity and self.meter:
            quantity = Decimal(format_quantity(self.quantity))
            phrase = phrase.within("line.with_quantity", quantity=quantity)
        if not self.set_off:
            return phrase
        return phrase.within(
            "line.less_set_off" if self.set_off < 0 else "line.partly_set_off",
            whole=round_money(self.line_amount - self.set_off, self.currency),
            part=round_money(abs(self.set_off), self.currency),
        )

    def _subject(self, book: PriceBook) -> Phrase:
        if self.stage == "prepaid":
            phrase = Phrase("line.prepaid_used" if self.amount < 0 else "line.prepaid_given_back")
            if not is_named_by_a_person(self.rate):
                return phrase
            return Phrase("line.of_grant", {"line": phrase, "grant": self.rate})
        if self.stage != "usage":
            phrase = Phrase("line.usage_discount" if self.stage == "discount" else "line.shortfall")
            is_first = self.part == 1 or self.replaces or self.timing
            return phrase if is_first else phrase.within("line.adjustment")
        meter = book.meters.get(self.meter)
        name = usage_name(meter.name if meter and meter.name else self.meter, self.rate)
        is_rest = self.timing == "rest" and self.quantity > 0
        return Phrase("line.rest_of_usage" if is_rest else _PHRASES[self.line_type], {"name": name})


def usage_line_type(
    stage: Stage,
    part: int,
    quantity: Decimal,
    amount: Decimal,
    replaces: UUID | None,
    timing: Timing | None,
) -> UsageLineType:
    if stage != "usage":
        return _STAGE_LINES[stage]
    if timing == "early":
        return "early_usage"
    if part == 1 or replaces:
        return "usage"
    if timing == "rest":
        return "usage" if quantity > 0 and amount >= 0 else "usage_correction"
    return "usage_correction" if quantity <= 0 else "late_usage"


def stage_of(line_type: str) -> Stage:
    """Returns the stage that a usage line of this type bills."""
    return next((stage for stage, own in _STAGE_LINES.items() if own == line_type), "usage")


def line_quantity(stage: Stage, quantity: Decimal, amount: Decimal) -> Decimal:
    """Returns the quantity that a line shows. A later stage counts no units, so it shows one."""
    return quantity if stage == "usage" else Decimal(-1 if amount < 0 else 1)


def line_rate(strand: Strand) -> str | None:
    """Returns what a line names: a meter's rate, or the grant that it draws on."""
    return strand.rate or None


def new_measurement_id(now: datetime) -> UUID:
    """Returns an id that sorts by time, like UUID version 7, so a run fills its indexes' ends."""
    milliseconds = int(now.timestamp() * 1000)
    return UUID(bytes=milliseconds.to_bytes(6) + os.urandom(10), version=4)


def millisecond_of(measurement_id: UUID) -> int:
    """Returns when the id was made, counted from 1970."""
    return int.from_bytes(measurement_id.bytes[:6])
