"""Changing plan, seats or add-ons. Only dated terms are written; the sweep does the charging."""

from dataclasses import replace
from datetime import datetime
from typing import Literal

from pydantic import Field

from onerater.catalog.pricebook import PriceBook
from onerater.changes.addons import check_addons
from onerater.changes.applying import apply_change, recorded
from onerater.changes.contracts.by_hand import change_beside_contract, refuse_overriding_contract
from onerater.changes.contracts.fee_terms import Values
from onerater.changes.contracts.rest_of_term import RestOfTerm, committed_term
from onerater.changes.creation import Addons, Seats, plan_we_can_bill
from onerater.changes.intervals import anchor_for, plan_of, refuse_shorter_interval
from onerater.changes.outcome import Outcome
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Id, Input
from onerater.errors import InvalidInputError, RefusedError
from onerater.subscriptions.calendar import (
    INSTANT,
    next_seat_boundary,
    seat_period_at,
    usage_period_at,
)
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription, Term
from onerater.subscriptions.store.subscriptions.dates import set_extra_boundary
from onerater.subscriptions.store.terms import delete_unsettled_terms, insert_terms
from onerater.usage.store.routing_changes import note_routing_change

# Prices that a move brought from Stripe were for its plan, and end with that.
_AT_LIST = {"seat_price": None, "base_price": None}


class TermsChange(Input):
    plan: Id | None = None
    seats: Seats | None = None
    addons: Addons = Field(default={}, description="New counts; 0 removes one, and others stay.")
    when: Literal["now", "period_end"] = Field(
        default="now", description="Now is prorated by exact time."
    )
    invoice_now: bool = Field(default=False, description="Do not wait for the next invoice.")
    rest_of_term: RestOfTerm = None


def change_terms(engine: Engine, subscription_id: str, request: TermsChange) -> Outcome:
    if request.invoice_now and request.when != "now":
        raise InvalidInputError("A change at the period's end has nothing to invoice now.")

    def change(
        connection: Connection, subscription: Subscription, book: PriceBook, now: datetime
    ) -> datetime:
        if request.plan is None and request.seats is None and not request.addons:
            raise InvalidInputError("Name a plan, a number of seats, or an add-on.")
        for name in request.addons.keys() - _addons_had(subscription):
            book.addon_on_sale(name)
        if request.invoice_now and subscription.fees_in_arrears:
            raise RefusedError(
                f"The fees of {subscription.id!r} are billed in arrears, so there is nothing to "
                "invoice now."
            )
        unused = {name for name in ("addons", "rest_of_term") if not getattr(request, name)}
        detail = request.model_dump(exclude=unused)
        boundary = next_seat_boundary(subscription, book, now)
        # Before the subscription has started, "now" is its start.
        latest_settled = max(term.starts_at for term in subscription.terms if term.is_settled)
        start = max(now, latest_settled) if request.when == "now" else boundary
        if subscription.ends_at and subscription.ends_at <= start:
            raise RefusedError(f"{subscription.id!r} ends before this change would take effect.")
        if subscription.contract:
            values = _values_asked_for(subscription.term_at(start), request)
            refuse_overriding_contract(connection, subscription, values, start, now)
        committed = committed_term(connection, engine, book, subscription)
        with recorded(connection, engine, "terms changed", subscription.id, **detail):
            write_terms(connection, subscription, book, request, start, boundary)
        if committed:
            changed = load_subscription(connection, subscription.id)
            committed.settle_lowering(changed, start, request.rest_of_term)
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
    plan = request.plan or plan_of(current)
    if plan != current.plan and not plan_we_can_bill(book, plan).in_currency(subscription.currency):
        raise RefusedError(
            f"Plan {plan!r} is not in {subscription.currency}; to change currency, cancel this "
            "subscription and create another."
        )
    refuse_shorter_interval(subscription, book, plan, start, boundary)
    if subscription.contract:
        values = _values_asked_for(current, request)
        change_beside_contract(connection, subscription, book, values, start)
        return

    later = [term for term in subscription.terms if term.starts_at > start]
    wanted = [
        _changed(term, current, request) for term in (replace(current, starts_at=start), *later)
    ]
    delete_unsettled_terms(connection, subscription.id, start)
    kept = [term for term in subscription.terms if term.starts_at < start or term.is_settled]
    in_force, new = kept[-1], []
    for term in wanted:
        if _contents(term) != _contents(in_force):
            name, currency = plan_of(term), subscription.currency
            if (term.plan, term.addons) != (in_force.plan, in_force.addons):
                check_addons(book, name, term.addons, currency, already=_addons_had(subscription))
            term.anchor = anchor_for(subscription, book, name, start, boundary)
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
        agreed=term.agreed if plan == term.plan else term.agreed.model_copy(update=_AT_LIST),
        is_settled=False,
    )


def _values_asked_for(current: Term, request: TermsChange) -> Values:
    addons = _changed(current, current, request).addons if request.addons else None
    asked = {"plan": request.plan, "seats": request.seats, "addons": addons}
    values: Values = {key: value for key, value in asked.items() if value is not None}
    if request.plan not in (None, current.plan):
        values |= {key: None for key in _AT_LIST if getattr(current.agreed, key) is not None}
    return values


def _contents(term: Term) -> tuple[object, ...]:
    return term.plan, term.seats, term.addons, term.agreed


def _addons_had(subscription: Subscription) -> set[str]:
    return {name for term in subscription.terms for name in term.addons}
