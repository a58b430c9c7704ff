"""Changing plan or seats. Only dated terms are written here; the sweep does the charging."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from onerater.catalog.pricebook import PriceBook
from onerater.changes.applying import apply_change, recorded
from onerater.changes.creation import Seats, plan_we_can_bill
from onerater.changes.outcome import Outcome
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input
from onerater.errors import InvalidInputError, RefusedError
from onerater.subscriptions.calendar import (
    INSTANT,
    calendar_term,
    is_in_trial,
    next_seat_boundary,
    usage_period_at,
)
from onerater.subscriptions.model import Subscription, Term
from onerater.subscriptions.store.subscriptions.dates import set_extra_boundary
from onerater.subscriptions.store.terms import delete_unsettled_terms, insert_terms
from onerater.usage.store.routing_changes import note_routing_change


class TermsChange(Input):
    plan: Id | None = None
    seats: Seats | None = None
    when: Literal["now", "period_end"] = Field(
        default="now", description="Now is prorated by exact time."
    )
    invoice_now: bool = Field(default=False, description="Do not wait for the next invoice.")


def change_terms(engine: Engine, subscription_id: str, request: TermsChange) -> Outcome:
    if request.invoice_now and request.when != "now":
        raise InvalidInputError("A change at the period's end has nothing to invoice now.")

    def change(
        connection: Connection, subscription: Subscription, book: PriceBook, now: datetime
    ) -> datetime:
        if request.plan is None and request.seats is None:
            raise InvalidInputError("Name a plan, a number of seats, or both.")
        boundary = next_seat_boundary(subscription, book, now)
        # Before the subscription has started, "now" is its start.
        latest_settled = max(term.starts_at for term in subscription.terms if term.is_settled)
        start = max(now, latest_settled) if request.when == "now" else boundary
        if subscription.ends_at and subscription.ends_at <= start:
            raise RefusedError(f"{subscription.id!r} ends before this change would take effect.")
        with recorded(connection, engine, "terms changed", subscription.id, **dict(request)):
            write_terms(connection, subscription, book, request, start, boundary)
        note_routing_change(connection, [subscription.id])
        if request.invoice_now:
            return invoice_at_once(connection, subscription, now)
        return usage_period_at(subscription, book, start - INSTANT).end

    return apply_change(engine, subscription_id, change)


def invoice_at_once(connection: Connection, subscription: Subscription, now: datetime) -> datetime:
    set_extra_boundary(connection, subscription.id, now)
    return now


def write_terms(
    connection: Connection,
    subscription: Subscription,
    book: PriceBook,
    request: TermsChange,
    start: datetime,
    boundary: datetime,
) -> None:
    """Stores the change from `start`. `boundary` is the end of the time that is billed by then."""
    current = subscription.term_at(start)
    plan = request.plan or _plan_of(current)
    seats = current.seats if request.seats is None else request.seats
    if plan != current.plan and not plan_we_can_bill(book, plan).in_currency(subscription.currency):
        raise RefusedError(
            f"Plan {plan!r} is not in {subscription.currency}; to change currency, cancel this "
            "subscription and create another."
        )
    running = calendar_term(subscription, min(start, boundary - INSTANT))
    is_billed = start < boundary and not is_in_trial(subscription, start)
    if is_billed and book.plan(plan).months < book.plan(_plan_of(running)).months:
        raise RefusedError("A shorter interval can only begin at the period's end.")

    wanted = [(start, plan, seats)]
    # A scheduled change keeps what it set itself, and otherwise follows this one.
    wanted += [
        (
            later.starts_at,
            plan if later.plan == current.plan else _plan_of(later),
            seats if later.seats == current.seats else later.seats,
        )
        for later in subscription.terms
        if later.starts_at > start
    ]
    delete_unsettled_terms(connection, subscription.id, start)
    kept = [term for term in subscription.terms if term.starts_at < start or term.is_settled]
    in_force, new = (_plan_of(kept[-1]), kept[-1].seats), []
    for starts_at, plan, seats in wanted:
        if (plan, seats) != in_force:
            in_force = (plan, seats)
            is_same_cadence = _cadence(book, plan) == _cadence(book, _plan_of(running))
            anchor = running.anchor if is_same_cadence else boundary
            new.append(Term(subscription.id, starts_at, plan, seats, anchor, is_settled=False))
    insert_terms(connection, new)


def _cadence(book: PriceBook, name: str) -> tuple[int, int]:
    return book.plan(name).months, book.plan(name).usage_months


def _plan_of(term: Term) -> str:
    assert term.plan is not None, "a subscription that we bill always has a plan"
    return term.plan
