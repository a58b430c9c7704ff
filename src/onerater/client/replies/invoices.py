"""Invoices and credit notes, issued or previewed."""

from datetime import date, datetime
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from onerater.client.replies.basics import Rater
from onerater.client.replies.money import AccountingTax

InvoiceStatus = Literal["open", "paid", "void", "uncollectible"]


class CorrectedLine(Struct, frozen=True):
    invoice: str | None
    position: int
    amount: Decimal
    tax: Decimal


class TaxTotal(Struct, frozen=True):
    category: str | None
    percent: Decimal | None
    net: Decimal
    tax: Decimal


class Line(Struct, frozen=True):
    kind: Literal["subscription", "usage", "adjustment"]
    rater: Rater
    meter: str | None
    description: str
    quantity: Decimal
    unit_price: Decimal | None
    amount: Decimal
    period_start: datetime | None
    period_end: datetime | None
    position: int
    type: str
    tax_category: str | None
    tax_percent: Decimal | None
    corrects: list[CorrectedLine]
    rate: str | None = None
    item: str | None = None


class _Amounts(Struct, frozen=True):
    kind: Literal["invoice", "credit_note"]
    customer: str
    subscription: str | None
    currency: str
    subtotal: Decimal
    tax: Decimal
    total: Decimal
    amount_due: Decimal
    lines: list[Line]
    taxes: list[TaxTotal]


class Invoice(_Amounts, frozen=True):
    number: str
    issuer: Rater
    status: InvoiceStatus
    reference: str | None
    issued_at: datetime
    issue_date: date
    due_date: date | None
    stripe_url: str | None
    credits: str | None
    replaces: str | None
    replaced_by: str | None
    language: str | None = None
    accounting_tax: AccountingTax | None = None


class InvoicePreview(_Amounts, frozen=True):
    due_at: datetime
    is_estimate: bool


class NextInvoice(InvoicePreview, frozen=True):
    issued_with: list[InvoicePreview]


class Approval(Struct, frozen=True):
    """An invoice that waits for approval, or has just been given it."""

    subscription: str
    currency: str
    amount: Decimal
    reason: str
    documents: list[InvoicePreview]
    issued: list[str]


class EinvoiceStatus(Struct, frozen=True):
    format: str
    problems: list[str]
    awaits_details: bool
    remedy: str | None
