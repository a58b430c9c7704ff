"""The stored facts as the audit reads them. It assumes no closed set of text to be intact."""

from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple, TypedDict


class Subscription(NamedTuple):
    id: str
    customer: str
    currency: str
    timezone: str
    status: str
    stripe_sub_id: str | None
    started_at: datetime
    trial_end: datetime | None
    ends_at: datetime | None
    credit_unused_seats: bool
    rest_of_period_minimum: Decimal | None
    rest_of_phase_minimum: Decimal | None
    current_period_end: datetime
    billed_through: datetime
    usage_from: datetime
    usage_closed_through: datetime
    usage_watermark: int
    reprices_through: datetime | None
    fees_in_arrears: bool
    prorated_start: datetime | None
    awaits_rerouting: bool


class AgreedFees(TypedDict, total=False):
    seat_price: object
    base_price: str
    addon_prices: dict[str, object]
    discounts: list[dict[str, str]]
    is_paused: bool


class Term(NamedTuple):
    subscription: str
    id: int
    starts_at: datetime
    plan: str | None
    seats: int
    anchor: datetime
    is_settled: bool
    metered_prices: list[str]
    plans: list[str]
    addons: dict[str, int]
    agreed: AgreedFees


class Ownership(NamedTuple):
    subscription: str
    rater: str
    starts_at: datetime
    ends_at: datetime | None


class KeptPrices(NamedTuple):
    subscription: str
    plan: str
    catalog_version: int
    starts_at: datetime
    ends_at: datetime | None


class Agreement(NamedTuple):
    subscription: str
    id: int
    plan: str
    meter: str | None
    seat_price: Decimal | None
    usage_price: dict[str, Any] | None
    named_keys: list[str] | None
    withdraws: int | None
    starts_at: datetime


class Contract(NamedTuple):
    subscription: str
    phases: list[dict[str, Any]]


class Phase(NamedTuple):
    start: datetime
    terms: dict[str, Any]


class FeeLine(NamedTuple):
    subscription: str
    period_start: datetime
    period_end: datetime
    amount: Decimal
    is_discount: bool


class SeatLine(NamedTuple):
    subscription: str
    invoice: int
    position: int
    type: str
    kind: str
    item: str
    plan: str | None
    term: int | None
    quantity: Decimal
    amount: Decimal
    period_start: datetime
    period_end: datetime
    negotiated_price: int | None
    adjusts_invoice: int | None
    adjusts_position: int | None
    number: str
    # The latest version when it was issued.
    catalog: int


class FreePeriod(NamedTuple):
    subscription: str
    period_start: datetime


class ClosedPeriod(NamedTuple):
    subscription: str
    period_start: datetime
    period_end: datetime
    full_seconds: Decimal
    is_trial: bool
    is_rated: bool


class Part(NamedTuple):
    """A measurement, with the number of its invoice."""

    subscription: str
    stage: str
    meter: str
    rate: str
    period_start: datetime
    quantity: Decimal
    amount: Decimal
    plan: str | None
    catalog_version: int | None
    negotiated_price: int | None
    shares: list[dict[str, Any]] | None
    watermark: int | None
    is_reoffer: bool
    number: str | None
    is_replaced: bool
    period_end: datetime
    is_early: bool
    full_seconds: Decimal | None
    contract: int | None
