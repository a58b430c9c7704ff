"""Changing plan, seats or add-ons. Only dated terms are written; the sweep does the charging."""

from dataclasses import replace
from datetime import datetime
from typing import Literal

from pydantic import Field

from onerater.catalog.pricebook import PriceBook
from onerater.changes.addons import check_addons
from onerater.changes.applying import apply_change, recorded
from onerater.changes.creation import Addons, Seats, plan_we_can_bill
from onerater.changes.outcome import Outcome
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input
from onerater.errors import InvalidInputError, RefusedError
from onerater.subscriptions.calendar import (
    INSTANT,
    anchor_from,
    calendar_term,
    is_in_trial,
    next_seat_boundary,
    seat_period_at,
    usage_period_at,
)
from onerater.subscriptions.model import Subscription, Term
from onerater.subscriptions.store.subscriptions.dates import set_extra_boundary
from onerater.subscriptions.store.terms import delete_unsettled_terms, insert_terms
from onerater.usage.store.routing_changes import note_routing_change


class TermsChange(Input):
    plan: Id | None = None
    seats: Seats | None = None
    addons: Addons = Field(default={}, description="New counts; 0 removes one, and others stay.")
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
        if request.plan is None and request.seats is None and not request.addons:
            raise InvalidInputError("Name a plan, a number of seats, or an add-on.")
        for name in request.addons.keys() - _held(subscription):
            book.addon_on_sale(name)
        if request.invoice_now and subscription.fees_in_arrears:
            raise RefusedError(
                f"The fees of {subscription.id!r} are billed in arrears, so there is nothing to "
                "invoice now."
            )
        detail = request.model_dump(exclude=set() if request.addons else {"addons"})
        boundary = next_seat_boundary(subscription, book, now)
        # Before the subscription has started, "now" is its start.
        latest_settled = max(term.starts_at for term in subscription.terms if term.is_settled)
        start = max(now, latest_settled) if request.when == "now" else boundary
        if subscription.ends_at and subscription.ends_at <= start:
            raise RefusedError(f"{subscription.id!r} ends before this change would take effect.")
        with recorded(connection, engine, "terms changed", subscription.id, **detail):
            write_terms(connection, subscription, book, request, start, boundary)
        note_routing_change(connection, [subscription.id])
        if request.invoice_now:
            return invoice_at_once(connection, subscription, now)
        if subscription.fees_in_arrears:
            return seat_period_at(subscription, book, start).end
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
    if plan != current.plan and not plan_we_can_bill(book, plan).in_currency(subscription.currency):
        raise RefusedError(
            f"Plan {plan!r} is not in {subscription.currency}; to change currency, cancel this "
            "subscription and create another."
        )
    running = calendar_term(subscription, min(start, boundary - INSTANT))
    is_billed = start < boundary and not is_in_trial(subscription, start)
    if is_billed and book.plan(plan).months < book.plan(_plan_of(running)).months:
        raise RefusedError("A shorter interval can only begin at the period's end.")

    later = [term for term in subscription.terms if term.starts_at > start]
    wanted = [
        _changed(term, current, request) for term in (replace(current, starts_at=start), *later)
    ]
    delete_unsettled_terms(connection, subscription.id, start)
    kept = [term for term in subscription.terms if term.starts_at < start or term.is_settled]
    in_force, new = kept[-1], []
    for term in wanted:
        if _contents(term) != _contents(in_force):
            name, currency = _plan_of(term), subscription.currency
            if (term.plan, term.addons) != (in_force.plan, in_force.addons):
                check_addons(book, name, term.addons, currency, already=_held(subscription))
            is_same_cadence = _cadence(book, name) == _cadence(book, _plan_of(running))
            term.anchor = running.anchor if is_same_cadence else anchor_from(subscription, boundary)
            new.append(term)
            in_force = term
    insert_terms(connection, new)


def _changed(term: Term, current: Term, request: TermsChange) -> Term:
    """Applies the change. A scheduled term keeps what it set itself, and otherwise follows."""
    plan = request.plan if request.plan and term.plan == current.plan else term.plan
    follows_seats = request.seats is not None and term.seats == current.seats
    addons = dict(term.addons) | {
        name: count
        for name, count in request.addons.items()
        if term.addons.get(name) == current.addons.get(name)
    }
    return replace(
        term,
        plan=plan,
        seats=request.seats or 0 if follows_seats else term.seats,
        addons={name: count for name, count in addons.items() if count},
        is_settled=False,
    )


def _contents(term: Term) -> tuple[object, ...]:
    return term.plan, term.seats, term.addons, term.agreed


def _held(subscription: Subscription) -> set[str]:
    return {name for term in subscription.terms for name in term.addons}


def _cadence(book: PriceBook, name: str) -> tuple[int, int]:
    return book.plan(name).months, book.plan(name).usage_months


def _plan_of(term: Term) -> str:
    assert term.plan is not None, "a subscription that we bill always has a plan"
    return term.plan
