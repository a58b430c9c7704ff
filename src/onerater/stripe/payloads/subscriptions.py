"""A Stripe subscription, from before or after API version Basil, cut down to what billing uses."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from uuid import UUID

from msgspec import Struct

from onerater.catalog.pricebook import PriceBook
from onerater.rating.periods import Period
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.fields import dig, id_of, optional_time, reader, to_time
from onerater.stripe.payloads.prices import plan_of
from onerater.subscriptions.states import ENDED_IN_STRIPE

SUBSCRIPTION_KEY = "onerater_subscription"
CUSTOMER_KEY = "onerater_customer"
# Followed by the move's id, it is the comment on the cancellation that a move from Stripe makes.
MOVE_COMMENT = "Moving to bank transfer with onerater: "

# Its first payment has not been made, so it has bought nothing.
_ATTEMPTS = ("incomplete", "incomplete_expired")
_STATUSES = (*_ATTEMPTS, "trialing", "active", "past_due", "unpaid", "paused", "canceled")
_CHOICES = {
    ("collection_method",): ("charge_automatically", "send_invoice"),
    ("pause_collection", "behavior"): ("keep_as_draft", "mark_uncollectible", "void"),
}
# Each changes when Stripe invoices, or who is paid, in a way that usage cannot follow.
_UNHANDLED_FEATURES = {
    ("billing_thresholds", "reset_billing_cycle_anchor"): "a billing threshold restarts its period",
    ("managed_payments", "enabled"): "Stripe is its seller (managed_payments)",
    ("items", "has_more"): "it has more items than Stripe shows",
}

_MONTHS = {"month": 1, "year": 12}


class Item(Struct, frozen=True):
    price: str
    quantity: int
    is_metered: bool
    period: Period
    # None for daily and weekly prices.
    months: int | None
    tax_rates: tuple[str, ...]
    is_tax_inclusive: bool


class StripeSubscription(Struct, frozen=True, omit_defaults=True):
    id: str
    customer: str
    # Our ids for it and its customer, where its metadata gives them.
    tag: str | None
    customer_tag: str | None
    status: str
    currency: str
    created: datetime
    started_at: datetime
    anchor: datetime
    trial: Period | None
    cancel_at: datetime | None
    ended_at: datetime | None
    is_collection_paused: bool
    items: tuple[Item, ...]
    test_clock: str | None = None
    # A platform takes a fee from its payments, or they go on to a connected account.
    is_shared: bool = False
    # In words, each value or feature of it that billing does not know.
    unhandled: tuple[str, ...] = ()
    # The move that has set it to end, by the comment on its cancellation.
    move: UUID | None = None
    # Stripe's date for that cancellation. A new one may mean that the customer has left.
    move_dated: datetime | None = None

    @property
    def is_attempt(self) -> bool:
        return self.status in _ATTEMPTS

    @property
    def is_paused(self) -> bool:
        return self.status == "paused"

    @property
    def has_known_status(self) -> bool:
        return self.status in _STATUSES

    @property
    def name(self) -> str:
        return self.tag or self.id

    def main_item(self, book: PriceBook) -> Item:
        """Returns the plan's item. Items can have different periods; its is the subscription's."""
        return min(self.items, key=lambda item: (not plan_of(book, [item.price]), item.is_metered))

    def is_on_a_plan(self, book: PriceBook) -> bool:
        return plan_of(book, (item.price for item in self.items)) is not None

    def is_trial_at(self, instant: datetime) -> bool:
        return self.trial is not None and self.trial.start <= instant < self.trial.end


def main_price(book: PriceBook, prices: Iterable[str]) -> str | None:
    """Returns the first price that a plan names, or else the first."""
    return min(prices, key=lambda price: not plan_of(book, [price]), default=None)


def interval_months(price: Json) -> int | None:
    recurring = price.get("recurring") or price
    return (
        _MONTHS.get(recurring.get("interval", ""), 0) * recurring.get("interval_count", 1) or None
    )


def price_of(item: Json) -> Json:
    price: Json = item.get("price") or item["plan"]
    return price


@reader
def read_subscription(payload: Json) -> StripeSubscription:
    entries = payload["items"]["data"]
    items = tuple(_read_item(payload, entry) for entry in entries)
    cancel_at, ended_at = optional_time(payload.get("cancel_at")), None
    if payload.get("cancel_at_period_end") and cancel_at is None:
        cancel_at = items[0].period.end
    if payload["status"] in ENDED_IN_STRIPE:
        ended_at = to_time(payload.get("ended_at") or payload["canceled_at"])
        # Stripe may get round to a scheduled end a little late.
        ended_at = min(ended_at, cancel_at or ended_at)
    started_at, trial = to_time(payload.get("start_date") or payload["created"]), None
    if payload.get("trial_end"):
        trial_start = payload.get("trial_start") or payload["created"]
        trial = Period(to_time(trial_start), to_time(payload["trial_end"]))
    move = _move_named_in(payload) if cancel_at and ended_at in (None, cancel_at) else None
    return StripeSubscription(
        id=payload["id"],
        customer=id_of(payload["customer"]),
        tag=read_metadata(payload, SUBSCRIPTION_KEY),
        customer_tag=read_metadata(payload, CUSTOMER_KEY),
        status=payload["status"],
        currency=(payload.get("currency") or price_of(entries[0])["currency"]).upper(),
        created=to_time(payload["created"]),
        started_at=started_at,
        anchor=optional_time(payload.get("billing_cycle_anchor")) or started_at,
        trial=trial,
        cancel_at=cancel_at,
        ended_at=ended_at,
        is_collection_paused=bool(payload.get("pause_collection")),
        items=(items[0], *items[1:]),
        test_clock=id_of(payload.get("test_clock")),
        is_shared=bool(payload.get("transfer_data") or payload.get("application_fee_percent")),
        unhandled=tuple(_unhandled_in(payload)),
        move=move,
        move_dated=optional_time(payload.get("canceled_at")) if move else None,
    )


def _move_named_in(payload: Json) -> UUID | None:
    comment = dig(payload, "cancellation_details", "comment") or ""
    with suppress(ValueError):
        return UUID(comment.removeprefix(MOVE_COMMENT)) if MOVE_COMMENT in comment else None
    return None


def _unhandled_in(payload: Json) -> Iterator[str]:
    for path, known in {("status",): _STATUSES, **_CHOICES}.items():
        if (value := dig(payload, *path)) not in (None, *known):
            yield f"its {'.'.join(path)} is {value!r}"
    for item in payload["items"]["data"]:
        usage_type = dig(price_of(item), "recurring", "usage_type")
        if usage_type not in (None, "licensed", "metered"):
            yield f"one of its prices has the usage_type {usage_type!r}"
    if payload["status"] == "trialing" and not payload.get("trial_end"):
        yield "its status is 'trialing' with no trial_end, as on a trial offer"
    yield from (words for path, words in _UNHANDLED_FEATURES.items() if dig(payload, *path))


def read_metadata(payload: Json, key: str) -> str | None:
    return str(dig(payload, "metadata", key) or "").strip() or None


def _read_item(subscription: Json, item: Json) -> Item:
    price = price_of(item)
    dated = item if item.get("current_period_end") else subscription
    if not dated.get("current_period_end"):
        raise ValueError("neither it nor its items have a current period")
    own_rates = item.get("tax_rates") or ()
    rates = own_rates or subscription.get("default_tax_rates") or ()
    is_automatic = dig(subscription, "automatic_tax", "enabled")
    return Item(
        price=price["id"],
        quantity=item.get("quantity") or 0,
        is_metered=(price.get("recurring") or price).get("usage_type") == "metered",
        period=Period(to_time(dated["current_period_start"]), to_time(dated["current_period_end"])),
        months=interval_months(price),
        tax_rates=tuple(id_of(rate) for rate in own_rates),
        is_tax_inclusive=any(dig(rate, "inclusive") for rate in rates)
        or bool(is_automatic and price.get("tax_behavior") == "inclusive"),
    )
