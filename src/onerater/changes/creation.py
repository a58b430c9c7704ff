"""Starting a subscription that we bill. Its first invoice is the sweep's to raise."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import Annotated

import psycopg
from pydantic import Field

from onerater.catalog.fields import Currency
from onerater.catalog.plans import Plan
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.changes.addons import check_addons
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input, Text
from onerater.errors import InvalidInputError, RefusedError
from onerater.rating.periods import add_days, format_time, parse_time, start_of_month
from onerater.subscriptions.agreed_fees import NOTHING_AGREED, AgreedFees
from onerater.subscriptions.calendar import INSTANT, next_due, seat_period_at, usage_period_at
from onerater.subscriptions.contract import SEATS_MAX
from onerater.subscriptions.model import Subscription, Term
from onerater.subscriptions.store.customers import load_customer
from onerater.subscriptions.store.ownerships import Ownership, insert_ownerships
from onerater.subscriptions.store.subscriptions.status import insert_ours
from onerater.subscriptions.store.terms import insert_terms
from onerater.subscriptions.views import SubscriptionView, get_subscription
from onerater.usage.parking import reroute_events
from onerater.usage.store.routing_changes import note_routing_change

_YEARS = range(2000, 2100)

Seats = Annotated[int, Field(ge=0, le=SEATS_MAX)]
Addons = Annotated[dict[Id, Seats], Field(max_length=100)]


class NewSubscription(Input):
    """Times are RFC 3339, or a date, which is midnight in the customer's zone."""

    id: Id
    customer: Id
    plan: Id
    seats: Seats = 1
    addons: Addons = Field(default={}, description="How many of each add-on.")
    start: Text | None = Field(default=None, description="Now, if left out.")
    trial_days: Annotated[int, Field(ge=0, le=3650)] | None = Field(
        default=None, description="The plan's, if left out; none with billed_through."
    )
    billed_through: Text | None = Field(
        default=None, description="The end of the last period whose seats were billed elsewhere."
    )
    usage_from: Text | None = Field(default=None, description="Earlier events are never billed.")
    po_number: Text | None = None
    currency: Currency | None = Field(default=None, description="The plan's first, if left out.")
    bill_on_first_of_month: bool = Field(
        default=False, description="Periods begin on the first, and the first is prorated."
    )
    fees_in_arrears: bool = Field(default=False, description="Bill fees when their period ends.")


def create_subscription(engine: Engine, request: NewSubscription) -> SubscriptionView:
    try:
        with engine.db.transaction() as connection:
            insert_subscriptions(connection, [prepare(connection, engine, request)], engine.now())
            subject = f"subscription:{request.id}"
            detail = request.model_dump(exclude_none=True, exclude=_unused(request))
            record_activity(connection, engine, "subscription created", subject, **detail)
    except psycopg.errors.UniqueViolation:
        raise RefusedError(f"Subscription {request.id!r} exists already.") from None
    reroute_events(engine, [request.id])
    return get_subscription(engine, request.id)


def _unused(request: NewSubscription) -> set[str]:
    options = ("addons", "bill_on_first_of_month", "fees_in_arrears")
    return {name for name in options if not getattr(request, name)}


def prepare(connection: Connection, engine: Engine, request: NewSubscription) -> Subscription:
    zone = load_customer(connection, request.customer).timezone
    return new_subscription(load_price_book(connection), request, zone, engine.effective_at())


def plan_we_can_bill(book: PriceBook, name: str) -> Plan:
    plan = book.plan_on_sale(name)
    if not plan.can_be_billed_by_us:
        raise RefusedError(f"Plan {name!r} is priced only in Stripe; give it a seat_price first.")
    return plan


def new_subscription(
    book: PriceBook,
    request: NewSubscription,
    zone: str,
    now: datetime,
    agreed: AgreedFees = NOTHING_AGREED,
) -> Subscription:
    plan = plan_we_can_bill(book, request.plan)
    currency = request.currency or plan.currency
    if not plan.in_currency(currency):
        raise RefusedError(f"Plan {request.plan!r} is not sold in {currency}.")
    start = _read_time(request.start, zone) if request.start else now.replace(microsecond=0)
    trial_days = request.trial_days
    if trial_days is None:
        trial_days = 0 if request.billed_through else plan.trial_days
    fees_from = add_days(start, trial_days, zone)
    anchor = start_of_month(fees_from, zone) if request.bill_on_first_of_month else fees_from
    term = Term(request.id, start, request.plan, request.seats, anchor, True, agreed=agreed)
    if request.addons:
        term.addons = check_addons(book, request.plan, request.addons, currency)
    subscription = Subscription(
        id=request.id,
        customer=request.customer,
        currency=currency,
        timezone=zone,
        status="trialing" if trial_days else "active",
        stripe_sub_id=None,
        started_at=start,
        trial_end=fees_from if trial_days else None,
        ends_at=None,
        credit_unused_seats=False,
        current_period_start=None,
        current_period_end=fees_from,
        billed_through=fees_from,
        invoice_at=None,
        usage_from=start,
        usage_closed_through=start,
        usage_watermark=0,
        blocked_reason=None,
        set_aside=None,
        set_aside_reason=None,
        may_back_bill=False,
        po_number=request.po_number,
        fees_in_arrears=request.fees_in_arrears,
        prorated_start=fees_from if request.bill_on_first_of_month else None,
        terms=[term],
    )
    if request.billed_through:
        _skip_time_billed_elsewhere(subscription, book, request.billed_through, now)
    if request.usage_from:
        subscription.usage_from = max(start, _read_time(request.usage_from, zone))
    subscription.usage_closed_through = subscription.usage_from
    subscription.current_period_end = next_due(subscription, book)
    return subscription


def insert_subscriptions(
    connection: Connection, subscriptions: Sequence[Subscription], now: datetime
) -> None:
    """Stores what `new_subscription` made. Call `reroute_events` after the commit."""
    insert_ours(connection, subscriptions, now)
    insert_terms(connection, (term for s in subscriptions for term in s.terms))
    ownerships: list[Ownership] = []
    for s in subscriptions:
        if s.billed_through > s.fees_from:
            # One for each term that the earlier system billed.
            starts = [term.starts_at for term in s.terms if term.is_settled]
            spans = pairwise([*starts, s.billed_through])
            ownerships += [Ownership(s.id, "elsewhere", *span) for span in spans]
            ownerships.append(Ownership(s.id, "onerater", s.billed_through))
        else:
            ownerships.append(Ownership(s.id, "onerater", s.started_at))
    insert_ownerships(connection, ownerships)
    note_routing_change(connection, [s.id for s in subscriptions])


def _skip_time_billed_elsewhere(
    subscription: Subscription, book: PriceBook, text: str, now: datetime
) -> None:
    through = _read_time(text, subscription.timezone)
    if through < subscription.billed_through:
        raise InvalidInputError(f"billed_through {text} is before the first period starts.")
    period = seat_period_at(subscription, book, through)
    # A period's last day, written for its end, would bill that day's seats a second time.
    if period.start != through:
        raise InvalidInputError(
            f"billed_through {text} is not the end of a period; the nearest ends are "
            f"{format_time(period.start)} and {format_time(period.end)}."
        )
    subscription.billed_through = through
    running = max(subscription.started_at, min(now, through - INSTANT))
    subscription.usage_from = usage_period_at(subscription, book, running).start


def _read_time(text: str, zone: str) -> datetime:
    instant = parse_time(text, zone)
    if instant.year not in _YEARS:
        raise InvalidInputError(f"{text} is not in the years {_YEARS[0]} to {_YEARS[-1]}.")
    return instant
