"""What a change to a subscription did, and what follows from it."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel, Field

from onerater.billing.far_behind import FAR_BEHIND, is_far_behind
from onerater.billing.preview import InvoicePreview, as_raised, next_of, preview_subscriptions
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import OneraterError
from onerater.invoices.drafts import Draft
from onerater.pauses.current import current_pauses
from onerater.rating.periods import format_time
from onerater.subscriptions.calendar import usage_period_at
from onerater.subscriptions.grace import falls_due_at, grace_length
from onerater.subscriptions.loading import load_subscription, load_subscriptions
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.states import RUNNING
from onerater.subscriptions.store.subscriptions.reads import live_ids_of_customer
from onerater.subscriptions.views import SubscriptionView, view_subscriptions
from onerater.usage.store.events.arrivals import (
    MovedUsage,
    usage_parked_since,
    usage_taken_up_since,
)


class Outcome(BaseModel):
    applied: bool
    subscription: SubscriptionView
    invoices: list[InvoicePreview] = Field(
        description="What is raised at once, or else up to the invoice that carries the change."
    )
    issued: list[str] = Field(description="The numbers of those raised at once; none in a preview.")
    next_invoice_before: InvoicePreview | None = Field(description="As it stood before the change.")
    next_invoice_after: InvoicePreview | None = Field(description="The next that is still to come.")
    waiting: str | None = Field(description="Why the sweep will not raise its invoices for now.")
    usage_taken_up: list[MovedUsage] = Field(description="It was parked, and is now billed.")
    usage_invoices: list[InvoicePreview] = Field(
        description="Later than `invoices`, up to the one that bills the usage taken up."
    )
    usage_parked: list[MovedUsage] = Field(description="It is now parked, and not billed.")
    shared_meters: list[str] = Field(
        description="Another of the customer's subscriptions prices these too, so their events "
        "are parked unless they name a subscription."
    )

    def firm_figures(self, previewed_at: datetime) -> dict[str, object]:
        """Returns what confirming must reproduce: not how many events move, as more arrive."""
        first = {"invoices": self.invoices}
        return first | {name: value for name, value in self if not name.startswith("usage_")}


class Before(NamedTuple):
    """How things stood when the change began."""

    seq: int
    next_invoice: InvoicePreview | None = None


class Forecast(NamedTuple):
    invoices: list[InvoicePreview]
    problem: str | None = None


def forecast(
    connection: Connection, engine: Engine, subscription: Subscription, until: datetime
) -> Forecast:
    """Returns its invoices up to `until` and at least the next, or why it cannot be billed."""
    if subscription.status == "canceled":
        return Forecast([])
    until = max(until, subscription.current_period_end)
    try:
        return Forecast(preview_subscriptions(connection, engine, [subscription.id], until))
    except OneraterError as error:
        return Forecast([], str(error))


def outcome_of(
    engine: Engine, name: str, before: Before, billed_at: datetime, raised: Sequence[Draft] = ()
) -> Outcome:
    """Describes a change that has been made, and whose events are rerouted."""
    now = engine.effective_at()
    with engine.db.connection() as connection:
        book, subscription = load_price_book(connection), load_subscription(connection, name)
        customer = subscription.customer
        to_come, problem = forecast(connection, engine, subscription, max(billed_at, now))
        invoices = as_raised(connection, raised) if raised else to_come
        taken_up = usage_taken_up_since(connection, customer, before.seq)
        ends = [
            usage_period_at(subscription, book, each.latest).end
            for each in taken_up
            if each.subscription == name
        ]
        with_usage = forecast(connection, engine, subscription, max(ends)).invoices if ends else []
        return Outcome(
            applied=not engine.is_preview,
            subscription=view_subscriptions(connection, [name], now)[0],
            invoices=invoices,
            issued=[] if engine.is_preview else [draft.number for draft in raised],
            next_invoice_before=before.next_invoice,
            next_invoice_after=next_of(to_come),
            waiting=_why_it_waits(connection, subscription, book, now) or problem,
            usage_taken_up=taken_up,
            usage_invoices=with_usage if raised else with_usage[len(to_come) :],
            usage_parked=usage_parked_since(connection, customer, before.seq),
            shared_meters=_shared_meters(connection, subscription, book, now),
        )


def _why_it_waits(
    connection: Connection, subscription: Subscription, book: PriceBook, now: datetime
) -> str | None:
    if subscription.set_aside == "held":
        return f"It is on hold until it is released: {subscription.set_aside_reason}"
    if subscription.set_aside in ("failed", "approval"):
        return subscription.set_aside_reason
    if is_far_behind(subscription, book, now):
        return f"{FAR_BEHIND} It is set aside until it is released, or a person runs the sweep."
    if pauses := current_pauses(connection):
        return pauses[0].cause
    billed_at = falls_due_at(subscription, grace_length(book))
    if subscription.state in RUNNING and subscription.current_period_end <= now < billed_at:
        return f"Its invoice waits for late usage until {format_time(billed_at)}."
    return None


def _shared_meters(
    connection: Connection, subscription: Subscription, book: PriceBook, now: datetime
) -> list[str]:
    others = set(live_ids_of_customer(connection, subscription.customer)) - {subscription.id}
    shared: set[str] = set()
    for other in load_subscriptions(connection, others):
        pair = (subscription, other)
        start = max(now, *(each.started_at for each in pair))
        changes = {term.starts_at for each in pair for term in each.terms if term.starts_at > start}
        for instant in {start, *changes}:
            shared |= _meters_at(subscription, book, instant) & _meters_at(other, book, instant)
    return sorted(shared)


def _meters_at(subscription: Subscription, book: PriceBook, instant: datetime) -> set[str]:
    plan = subscription.term_at(instant).plan
    has_ended = subscription.ends_at is not None and subscription.ends_at <= instant
    return set() if has_ended or plan is None else set(book.plan(plan).usage)
