"""What the simulator stores.

An event keeps a shallow copy of its record and is rendered only when read. So whatever a reply
shows is replaced on change, never altered in place: hence tuples, and dicts that are rebuilt.
"""

from collections.abc import Callable
from copy import copy
from decimal import Decimal
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct

from .timeline import Interval, Timeline, usual_length

Json = dict[str, Any]


class Record(Struct, kw_only=True, eq=False):
    KIND: ClassVar[str] = "object"

    id: str
    created: int
    sequence: int = 0
    deleted: bool = False
    # Shown as they are; the simulator's rules read few of them.
    fields: Json = {}

    @property
    def kind(self) -> str:
        return self.KIND

    def __getitem__(self, name: str) -> Any:
        return self.fields.get(name)

    def update(self, **changes: Any) -> None:
        self.fields = self.fields | changes


class Plain(Record, kw_only=True, eq=False):
    """An object with so little behaviour that it is stored in Stripe's own shape."""

    object: str
    # What a reply leaves out unless it is asked for with `expand`.
    on_request: Json | None = None

    @property
    def kind(self) -> str:
        return self.object


class Customer(Record, kw_only=True, eq=False):
    KIND = "customer"

    timeline: Timeline
    balances: dict[str, int] = {}
    currency: str | None = None
    discount: "Discount | None" = None
    tax_ids: tuple[Plain, ...] = ()
    delinquent: bool = False
    default_payment_method: str | None = None
    invoice_count: int = 0
    pending_items: "tuple[InvoiceItem, ...]" = ()


class Line(Struct, kw_only=True, eq=False):
    id: str
    amount: int
    start: int
    end: int
    description: str | None = None
    discountable: bool = True
    metadata: Json = {}
    price: Plain | None = None
    unit_amount: Decimal | None = None
    quantity: Decimal = Decimal(1)
    tax_rates: tuple[Plain, ...] = ()
    tax_behavior: str | None = None
    tax_code: str | None = None
    discounts: "tuple[Discount, ...]" = ()
    item_id: str | None = None
    subscription_id: str | None = None
    subscription_item_id: str | None = None
    proration: bool = False
    credited: Json | None = None
    # Set once, when the line joins an invoice; only later credits read it.
    invoice_id: str | None = None


class InvoiceItem(Record, kw_only=True, eq=False):
    KIND = "invoiceitem"

    customer: Customer
    currency: str
    line: Line
    invoice_id: str | None = None


class Discount(Record, kw_only=True, eq=False):
    KIND = "discount"

    coupon: Plain
    end: int | None


class Assessment(NamedTuple):
    """What Stripe Tax makes of one customer, with the account's defaults at that moment."""

    # Stripe's own tax rates, by whether they are inclusive; none if it cannot place the customer.
    rates: dict[bool, Plain]
    reason: str
    default_behavior: str | None
    default_code: str | None


class SubscriptionItem(Struct, kw_only=True, eq=False):
    id: str
    created: int
    price: Plain
    quantity: int
    tax_rates: tuple[Plain, ...] = ()
    discounts: tuple[Discount, ...] = ()
    metadata: Json = {}
    # The last charge for this item, since credits follow what was really billed.
    billed: Line | None = None

    @property
    def metered(self) -> bool:
        return bool(self.price["recurring"]["usage_type"] == "metered")

    @property
    def interval(self) -> Interval:
        recurring = self.price["recurring"]
        return recurring["interval"], recurring["interval_count"]


class Collectable(Record, kw_only=True, eq=False):
    """The settings that a subscription hands down to its invoices."""

    customer: Customer
    currency: str
    status: str
    collection_method: str = "charge_automatically"
    days_until_due: int | None = None
    default_payment_method: str | None = None
    default_tax_rates: tuple[Plain, ...] = ()
    automatic_tax: bool = False
    tax_disabled_reason: str | None = None
    discounts: tuple[Discount, ...] = ()

    @property
    def timeline(self) -> Timeline:
        return self.customer.timeline

    @property
    def charges_card(self) -> bool:
        return self.collection_method == "charge_automatically"


class Subscription(Collectable, kw_only=True, eq=False):
    KIND = "subscription"

    items: tuple[SubscriptionItem, ...]
    start_date: int
    anchor: int
    period_start: int
    period_end: int
    billing_mode: str = "flexible"
    trial_start: int | None = None
    trial_end: int | None = None
    without_card_after_trial: str = "create_invoice"
    cancel_at: int | None = None
    cancel_at_period_end: bool = False
    canceled_at: int | None = None
    ended_at: int | None = None
    pause_collection: Json | None = None
    latest_invoice: str | None = None
    metered_usage: int = 0
    announced_period_end: int | None = None
    prebilled_until: int = 0
    pending: "Pending | None" = None
    schedule: "Schedule | None" = None

    @property
    def interval(self) -> Interval:
        """The shortest of its items' intervals, which is how often it renews."""
        return min((item.interval for item in self.items), key=usual_length)

    @property
    def ended(self) -> bool:
        return self.status in ("canceled", "incomplete_expired")


class Pending(NamedTuple):
    """A change, or a resumption, that waits for its invoice to be paid."""

    changed: Subscription
    invoice_id: str
    expires_at: int


class Phase(NamedTuple):
    start: int
    end: int
    items: tuple[SubscriptionItem, ...]
    default_tax_rates: tuple[Plain, ...]
    discounts: tuple[Discount, ...]
    metadata: Json
    proration_behavior: str = "create_prorations"


class Schedule(Record, kw_only=True, eq=False):
    KIND = "subscription_schedule"

    customer: Customer
    phases: tuple[Phase, ...]
    status: str = "not_started"
    end_behavior: str = "release"
    current: Phase | None = None
    subscription: Subscription | None = None


class Invoice(Collectable, kw_only=True, eq=False):
    KIND = "invoice"

    billing_reason: str
    period_start: int
    period_end: int
    customer_details: Json
    customer_tax_ids: tuple[Plain, ...] = ()
    assessment: Assessment | None = None
    lines: tuple[Line, ...] = ()
    subscription: Subscription | None = None
    subscription_metadata: Json | None = None
    auto_advance: bool = False
    finalizes_at: int | None = None
    webhooks_delivered_at: int | None = None
    number: str | None = None
    due_date: int | None = None
    starting_balance: int = 0
    ending_balance: int | None = None
    amount_due: int = 0
    amount_paid: int = 0
    credited_before_payment: int = 0
    credited_after_payment: int = 0
    attempt_count: int = 0
    next_payment_attempt: int | None = None
    payment: Plain | None = None
    charge_id: str | None = None
    processing: bool = False
    # Told "failed", or the status that closes the invoice, if a change waits for it.
    on_outcome: Callable[[str], None] | None = None
    finalized_at: int | None = None
    paid_at: int | None = None
    voided_at: int | None = None
    marked_uncollectible_at: int | None = None


class Event(Record, kw_only=True, eq=False):
    KIND = "event"

    type: str
    snapshot: Record
    previous: Record | None
    request: Json
    unaccepted: int = 0
    on_accepted: Callable[[], None] | None = None


def rehearsal_of(subscription: Subscription) -> Subscription:
    """Return a copy that can be changed and billed without touching the original."""
    rehearsal = copy(subscription)
    rehearsal.items = tuple(copy(item) for item in subscription.items)
    return rehearsal


def adopt(record: Record, changed_copy: Record) -> None:
    """Give the record the fields of its changed copy.

    Changes are tried on a copy, so that a refusal half way leaves the record as it was.
    """
    for name in record.__struct_fields__:
        setattr(record, name, getattr(changed_copy, name))
