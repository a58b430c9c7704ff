"""What the REST calls return. Money is `Decimal`, in major units."""

from datetime import date, datetime
from decimal import Decimal
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

Item = TypeVar("Item")
Rater = Literal["onerater", "stripe"]
InvoiceStatus = Literal["open", "paid", "void", "uncollectible"]


class Page(Struct, Generic[Item], frozen=True):
    items: list[Item]
    next: str | None


class Customer(Struct, frozen=True):
    id: str
    name: str
    email: str | None
    street: str | None
    city: str | None
    postcode: str | None
    country: str | None
    timezone: str
    vat_id: str | None
    tax_category: str | None
    tax_percent: Decimal | None
    tax_exemption_reason: str | None
    payment_terms_days: int | None
    po_number: str | None
    stripe_customer_id: str | None


class KeptPrices(Struct, frozen=True):
    plan: str
    catalog_version: int
    starts_at: datetime
    ends_at: datetime | None


class Subscription(Struct, frozen=True):
    id: str
    customer: str
    rater: Rater
    status: str
    plan: str | None
    seats: int
    currency: str
    started_at: datetime
    trial_end: datetime | None
    ends_at: datetime | None
    billed_through: datetime
    current_period_end: datetime
    stripe_sub_id: str | None
    kept_prices: list[KeptPrices]
    set_aside: str | None
    addons: dict[str, int] = {}
    features: dict[str, bool | int | str] = {}
    bill_on_first_of_month: bool = False
    fees_in_arrears: bool = False
    spend_threshold: Decimal | None = None


class GrantEntry(Struct, frozen=True):
    kind: str
    amount: Decimal
    balance: Decimal
    at: datetime
    subscription: str | None
    period_start: datetime | None
    period_end: datetime | None
    invoice: str | None


class Grant(Struct, frozen=True):
    id: str
    customer: str
    kind: str
    status: str
    currency: str
    amount: Decimal
    remaining: Decimal
    drawn: Decimal
    expired: Decimal
    withdrawn: Decimal
    starts_at: datetime
    expires_at: datetime | None
    price: Decimal | None
    invoice: str | None
    invoice_total: Decimal | None
    subscription: str | None
    note: str | None
    # Each of these comes only from a call that has it to give.
    history: list[GrantEntry] = []
    credit_note: str | None = None
    confirmation: str | None = None


class PrepaidBalance(Struct, frozen=True):
    currency: str
    remaining: Decimal
    next_expiry: datetime | None


class Grants(Struct, frozen=True):
    items: list[Grant]
    balances: list[PrepaidBalance]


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


class InvoicePreview(_Amounts, frozen=True):
    due_at: datetime
    is_estimate: bool


class NextInvoice(InvoicePreview, frozen=True):
    issued_with: list[InvoicePreview]


class MovedUsage(Struct, frozen=True):
    subscription: str
    meter: str
    events: int


class Outcome(Struct, frozen=True):
    """A change, with the invoices up to the one that carries it."""

    applied: bool
    subscription: Subscription
    invoices: list[InvoicePreview]
    issued: list[str]
    next_invoice_before: InvoicePreview | None
    next_invoice_after: InvoicePreview | None
    waiting: str | None
    usage_taken_up: list[MovedUsage]
    usage_invoices: list[InvoicePreview]
    usage_parked: list[MovedUsage]
    shared_meters: list[str]
    # Only a preview has one.
    confirmation: str | None = None


class Approval(Struct, frozen=True):
    """An invoice that waits for approval, or has just been given it."""

    subscription: str
    currency: str
    amount: Decimal
    reason: str
    documents: list[InvoicePreview]
    issued: list[str]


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


class ContractPhase(Struct, frozen=True):
    start: datetime
    end: datetime | None
    phase: int
    renewals: int
    is_paused: bool
    terms: list[str]


class Contract(Struct, frozen=True):
    subscription: str
    customer: str
    rater: Rater
    version: int
    committed_until: datetime | None
    notice_by: datetime | None
    ends_at: datetime | None
    timeline: list[ContractPhase]
    notes: list[str]
    # The keys as they were written. Change them and apply them to amend it.
    file: dict[str, Any]


class Replayed(Struct, frozen=True):
    customer: str
    subscription: str
    currency: str
    periods: int
    before: Decimal
    after: Decimal
    difference: Decimal
    problem: str | None


class Replay(Struct, frozen=True):
    """The last periods' real usage under other prices, net of tax."""

    terms_at: datetime
    differences: list[Replayed]
    not_listed: int
    not_replayed: int


class Repriced(Struct, frozen=True):
    applied: bool
    subscriptions: int
    first_start: datetime
    last_start: datetime
    # Only a preview has these.
    replay: Replay | None
    confirmation: str | None = None


class ContractOutcome(Outcome, frozen=True, kw_only=True):
    effect: Literal["created", "amended", "unchanged"]
    contract: Contract
    corrects_from: datetime | None
    usage_for_stripe: Decimal | None
    replays: list[Replay]
