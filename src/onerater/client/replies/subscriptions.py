"""A subscription, and the outcome of changing it."""

from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from onerater.client.replies.basics import Rater
from onerater.client.replies.invoices import (
    InvoicePreview,
)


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
