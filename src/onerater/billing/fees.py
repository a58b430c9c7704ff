"""What a subscription's items cost: its base fee, its seats and each of its add-ons.

Nothing that talks to Stripe may import this: Stripe prices its own.
"""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from onerater.catalog.items import BASE, SEATS, addon_item
from onerater.catalog.pricebook import PriceBook
from onerater.invoices.line_types import LineType
from onerater.invoices.lines import Line
from onerater.rating.fees import FeePrice, fee_for
from onerater.rating.money import prorate, round_money
from onerater.rating.periods import Period, period_at
from onerater.subscriptions.calendar import seat_period_at
from onerater.subscriptions.model import Subscription, Term


class _Item(NamedTuple):
    type: LineType
    name: str
    # Where the price book has its price.
    plan: str
    quantity: int
    agreed: FeePrice | None


class _Price(NamedTuple):
    price: FeePrice | None
    catalog_version: int
    negotiated_price: int | None = None


def fee_lines(subscription: Subscription, book: PriceBook, term: Term, span: Period) -> list[Line]:
    """Returns a line for each of the term's items that has a price during `span`."""
    shares = list(shares_of_periods(subscription, book, term, span))
    lines = (_line(subscription, book, term, item, span, shares) for item in _items(book, term))
    return [line for line in lines if line]


def whole_period_fees(
    subscription: Subscription, book: PriceBook, term: Term, period_start: datetime
) -> Decimal:
    """Returns what the term's items cost for a whole period from then, before any discount."""
    costs = (
        fee_for(_price(subscription, book, item, period_start).price, item.quantity)
        for item in _items(book, term)
    )
    return sum((round_money(cost, subscription.currency) for cost in costs), Decimal(0))


def shares_of_periods(
    subscription: Subscription, book: PriceBook, term: Term, span: Period
) -> Iterator[tuple[datetime, Fraction | int]]:
    """Yields the start of each period that `span` touches, and its share of one, by exact time.

    It touches several only if they were billed elsewhere.
    """
    months, start = book.plan(_plan_of(term)).months, span.start
    while start < span.end:
        period = seat_period_at(subscription, book, start)
        # Until a longer interval's anchor is reached, this is the interval that ends there.
        paid_for = period_at(term.anchor, months, subscription.timezone, start)
        end = min(span.end, period.end)
        is_whole = (start, end) == paid_for
        whole = paid_for.end - paid_for.start
        yield period.start, 1 if is_whole else prorate(Fraction(1), end - start, whole)
        start = end


def _items(book: PriceBook, term: Term) -> Iterator[_Item]:
    plan, agreed = _plan_of(term), term.agreed
    if agreed.is_paused:
        return
    if plan in book.plans_with_base_fee or agreed.base_price is not None:
        yield _Item("base_fee", BASE, plan, 1, agreed.base_price)
    if term.seats:
        yield _Item("seats", SEATS, plan, term.seats, agreed.seat_price)
    for addon in sorted(term.addons):
        name = addon_item(addon)
        yield _Item("addon", name, name, term.addons[addon], agreed.addon_prices.get(addon))


def _line(
    subscription: Subscription,
    book: PriceBook,
    term: Term,
    item: _Item,
    span: Period,
    shares: list[tuple[datetime, Fraction | int]],
) -> Line | None:
    price, version, negotiated = _price(subscription, book, item, shares[0][0])
    is_whole = len(shares) == 1 and shares[0][1] == 1 and term.anchor <= span.start
    cost: Decimal | Fraction = fee_for(price, item.quantity)
    if not is_whole:
        cost = Fraction(0)
        for start, share in shares:
            then = _price(subscription, book, item, start).price
            cost += Fraction(fee_for(then, item.quantity)) * share
    # A later period of the span may have a price where the first has none. A base fee of 0 is
    # how a contract or a move says that there is none.
    if not cost and (price is None or (item.name == BASE and not price)):
        return None
    each = price if isinstance(price, Decimal) else None
    line = Line(
        item.type,
        book.describe_item(item.name, item.plan),
        item.quantity,
        round_money(cost, subscription.currency),
        each if is_whole else None,
        span.start,
        span.end,
        None,
        item.plan,
        version,
        negotiated,
        term=term.id,
        item=item.name,
    )
    if item.name == SEATS:
        line.seats, line.seat_price = item.quantity, each
    return line


def _price(
    subscription: Subscription, book: PriceBook, item: _Item, period_start: datetime
) -> _Price:
    """Returns the subscription's own price, or else its customer's, or else the catalog's."""
    kept = subscription.kept_version(item.plan, period_start)
    version = book.plan_at(item.plan, period_start, subscription.currency, kept)
    if item.agreed is not None:
        return _Price(item.agreed, version.number)
    if item.name == BASE:
        return _Price(version.plan.base_price, version.number)
    own = subscription.negotiated_at(item.plan, None, period_start)
    if own and own.seat_price is not None:
        return _Price(own.seat_price, version.number, own.id)
    return _Price(version.plan.seat_price, version.number)


def _plan_of(term: Term) -> str:
    assert term.plan is not None, "a subscription that we bill always has a plan"
    return term.plan
