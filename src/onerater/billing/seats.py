"""The price of seats. Nothing that talks to Stripe may import this: Stripe prices its own."""

from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from onerater.catalog.pricebook import PriceBook
from onerater.invoices.lines import Line, LineKey
from onerater.rating.money import prorate, round_money
from onerater.rating.periods import Period, period_at
from onerater.subscriptions.calendar import seat_period_at
from onerater.subscriptions.model import Subscription, Term


class BilledSeats(NamedTuple):
    """Our latest seat line for a subscription, which is the only one that is ever adjusted.

    In a period that began with nothing to pay, the first remaining time stands in for it.
    """

    key: LineKey
    period: Period


class _SeatPrice(NamedTuple):
    price: Decimal | None
    catalog_version: int
    negotiated_price: int | None


def bill_next_period(subscription: Subscription, book: PriceBook) -> Line | None:
    """Returns the next period's seat line, if it has one, and moves `billed_through` in memory."""
    start = subscription.billed_through
    period = seat_period_at(subscription, book, start)
    end = period.end
    if subscription.ends_at and subscription.credit_unused_seats:
        end = min(end, subscription.ends_at)
    subscription.billed_through = end
    return _line(subscription, book, subscription.term_at(start), Period(start, end), period)


def settle_changes(
    subscription: Subscription, book: PriceBook, boundary: datetime, billed: BilledSeats | None
) -> tuple[list[Line], BilledSeats | None]:
    """Prorates each change inside billed time: the old terms' rest back, the new terms' due."""
    lines = []
    for old, new in pairwise(subscription.terms):
        if new.is_settled or new.starts_at > boundary:
            continue
        new.is_settled = True
        unused = _adjustment(subscription, book, old, new.starts_at, billed, is_credit=True)
        remaining = _adjustment(subscription, book, new, new.starts_at, billed, is_credit=False)
        lines += unused + remaining
        if remaining and not unused and not remaining[0].adjusts:
            remaining[0].seat_period = None
            billed = BilledSeats(
                remaining[0].key, Period(new.starts_at, subscription.billed_through)
            )
    return lines, billed


def credit_after_end(
    subscription: Subscription, book: PriceBook, end: datetime, billed: BilledSeats | None
) -> list[Line]:
    """Credits seats billed past the end: always if the period never began, else on request."""
    if subscription.credit_unused_seats or (billed and billed.period.start == end):
        term = subscription.term_at(end)
        return _adjustment(subscription, book, term, end, billed, is_credit=True)
    return []


def _adjustment(
    subscription: Subscription,
    book: PriceBook,
    term: Term,
    start: datetime,
    billed: BilledSeats | None,
    *,
    is_credit: bool,
) -> list[Line]:
    span = Period(max(start, subscription.trial_end or start), subscription.billed_through)
    if span.start >= span.end:
        return []
    line = _line(subscription, book, term, span, seat_period_at(subscription, book, span.start))
    if line is None:
        return []
    line.type = "unused_time" if is_credit else "remaining_time"
    line.description += ", unused time" if is_credit else ", remaining time"
    if is_credit:
        line.quantity, line.amount = -line.quantity, 0 - line.amount
    # Seats that were billed before an import have no line of ours to name.
    if billed and billed.period.start <= span.start < billed.period.end:
        line.adjusts = billed.key
    else:
        line.seat_period = (subscription.id, span.end)
    return [line]


def _line(
    subscription: Subscription, book: PriceBook, term: Term, span: Period, period: Period
) -> Line | None:
    """Returns the line for the term's seats over `span`, which starts in the whole `period`."""
    assert term.plan is not None, "a subscription that we bill always has a plan"
    price, version, negotiated = _seat_price(subscription, book, term.plan, period.start)
    is_whole = span == period and term.anchor <= span.start
    cost = (
        (price or 0) * Decimal(term.seats)
        if is_whole
        else _cost(subscription, book, term.plan, term, span)
    )
    # A later period of the span may have a seat price where the first has none.
    if not term.seats or (price is None and not cost):
        return None
    return Line(
        "seats",
        f"{book.plan(term.plan).name or term.plan} seats",
        term.seats,
        round_money(cost, subscription.currency),
        price if is_whole else None,
        span.start,
        span.end,
        None,
        term.plan,
        version,
        negotiated,
        term=term.id,
        seats=term.seats,
        seat_price=price,
    )


def _cost(
    subscription: Subscription, book: PriceBook, plan: str, term: Term, span: Period
) -> Fraction:
    """Prices the span by exact time. It covers several periods only if billed elsewhere."""
    cost, start = Fraction(0), span.start
    while start < span.end:
        period = seat_period_at(subscription, book, start)
        price = _seat_price(subscription, book, plan, period.start).price or Decimal(0)
        # Until a longer interval's anchor is reached, this is the interval that ends there.
        paid_for = period_at(term.anchor, book.plan(plan).months, subscription.timezone, start)
        end = min(span.end, period.end)
        cost += prorate(price * term.seats, end - start, paid_for.end - paid_for.start)
        start = end
    return cost


def _seat_price(
    subscription: Subscription, book: PriceBook, plan: str, period_start: datetime
) -> _SeatPrice:
    version = book.plan_at(plan, period_start, subscription.currency)
    own = subscription.negotiated_at(plan, None, period_start)
    if own and own.seat_price is not None:
        return _SeatPrice(own.seat_price, version.number, own.id)
    return _SeatPrice(version.plan.seat_price, version.number, None)
