"""A measurement: one priced quantity of one meter in one period, as it is stored."""

import os
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal, TypedDict
from uuid import UUID

from onerater.catalog.pricebook import PriceBook

UsageLineType = Literal["usage", "late_usage", "usage_correction"]

_SUFFIXES = {"usage": "", "late_usage": " (late usage)", "usage_correction": " (correction)"}


class Share(TypedDict):
    """One plan's turn in a period whose plan changed, with the running total at its end."""

    until: str
    total: str
    plan: str | None
    catalog_version: int | None
    negotiated_price: int | None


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

    @property
    def line_amount(self) -> Decimal:
        return self.amount + self.already_credited

    @property
    def line_type(self) -> UsageLineType:
        return usage_line_type(self.part, self.quantity, self.replaces)

    def description(self, book: PriceBook) -> str:
        meter = book.meters.get(self.meter)
        name = meter.name if meter and meter.name else self.meter
        return name + _SUFFIXES[self.line_type]


def usage_line_type(part: int, quantity: Decimal, replaces: UUID | None) -> UsageLineType:
    if part == 1 or replaces:
        return "usage"
    return "usage_correction" if quantity <= 0 else "late_usage"


def new_measurement_id(now: datetime) -> UUID:
    """Returns an id that sorts by time, like UUID version 7, so a run fills its indexes' ends."""
    milliseconds = int(now.timestamp() * 1000)
    return UUID(bytes=milliseconds.to_bytes(6) + os.urandom(10), version=4)
