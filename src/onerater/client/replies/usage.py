"""Usage so far, broken down, or invoiced early."""

from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from onerater.client.replies.basics import Rater
from onerater.client.replies.invoices import (
    InvoicePreview,
)


class UsageLine(Struct, frozen=True):
    meter: str
    description: str
    period_start: datetime
    period_end: datetime
    quantity: Decimal
    amount: Decimal
    rate: str | None = None


class EarlyInvoice(Struct, frozen=True):
    applied: bool
    subscription: str
    issuer: Rater
    currency: str
    amount: Decimal
    lines: list[UsageLine]
    invoices: list[InvoicePreview]
    issued: list[str]
    waiting: str | None
    left_to_period_end: list[UsageLine]
    # Only a preview has one.
    confirmation: str | None = None


class UsageGroup(Struct, frozen=True):
    properties: dict[str, str | None]
    quantity: Decimal


class MeterBreakdown(Struct, frozen=True):
    meter: str
    by: list[str]
    groups: list[UsageGroup]
    has_more: bool


class UsageBreakdown(Struct, frozen=True):
    subscription: str
    period_start: datetime
    period_end: datetime
    meters: list[MeterBreakdown]


class MinimumProgress(Struct, frozen=True):
    per: str
    counts: str
    start: datetime
    end: datetime
    amount: Decimal
    spent: Decimal
    remaining: Decimal


class UsageSoFar(Struct, frozen=True):
    subscription: str
    currency: str
    amount: Decimal
    lines: list[UsageLine]
    minimums: list[MinimumProgress] = []
