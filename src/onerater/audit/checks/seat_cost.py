"""What an item costs over a stretch of time, worked out afresh from the catalog."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from itertools import product
from typing import NamedTuple

from onerater.audit.checks.history import History
from onerater.audit.checks.rows import SeatLine, Term
from onerater.catalog.items import BASE, SEATS, addon_item, addon_of
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_value, find_value
from onerater.rating.fees import FeePrice, fee_for, parse_fee_price
from onerater.rating.money import prorate, round_money
from onerater.rating.periods import Period, period_at

# What a seat line stood at just before one of its prorations, after all others and credit notes.
_LEFT_BEFORE = """
    SELECT (SELECT amount FROM invoice_lines
            WHERE invoice = %(adjusts_invoice)s AND position = %(adjusts_position)s)
           + coalesce(sum(a.amount + (
               SELECT coalesce(sum(c.amount), 0) FROM invoice_lines c
               WHERE (c.adjusts_invoice, c.adjusts_position) = (a.invoice, a.position)
                 AND c.invoice < %(invoice)s)), 0)
    FROM invoice_lines a
    WHERE a.adjusts_invoice = %(adjusts_invoice)s AND a.adjusts_position = %(adjusts_position)s
      -- The prorations of one bill may be spread over documents, in any order.
      AND coalesce(
          CASE WHEN a.type IN ('unused_time', 'remaining_time') THEN
              (a.period_start, a.term, a.type = 'unused_time')
              < (%(period_start)s, %(term)s::bigint, true) END,
          (a.invoice, a.position) < (%(invoice)s, %(position)s))
"""
# What credit notes gave back of a period's fees, less what reissues billed again.
_CREDITED = """
    SELECT coalesce(-sum(c.amount), 0) FROM (
        SELECT invoice, position FROM invoice_lines
        WHERE subscription = %(subscription)s AND period_end = %(period_end)s AND rater = 'onerater'
          AND (kind = 'subscription' OR type IN ('unused_time', 'remaining_time', 'fee_discount'))
    ) l JOIN invoice_lines c ON (c.adjusts_invoice, c.adjusts_position) = (l.invoice, l.position)
    WHERE c.type IN ('credit', 'reissued')
"""


class Share(NamedTuple):
    """`used` is charged as its share of `whole`, the interval that one price pays for."""

    used: Period
    whole: Period
    # The start of the period, which decides its price.
    priced_at: datetime
    price: FeePrice | None

    @property
    def fraction(self) -> Fraction:
        used, whole = self.used, self.whole
        return prorate(Fraction(1), used.end - used.start, whole.end - whole.start)

    def cost(self, seats: Decimal | int) -> Decimal | Fraction:
        full = fee_for(self.price, abs(Decimal(seats))).copy_sign(seats)
        return full if self.used == self.whole else Fraction(full) * self.fraction


def total_cost(shares: list[Share], seats: Decimal | int, currency: str) -> Decimal:
    if len(shares) == 1:
        return round_money(shares[0].cost(seats), currency)
    return round_money(sum((Fraction(s.cost(seats)) for s in shares), Fraction(0)), currency)


def credited_in_period(connection: Connection, line: SeatLine) -> Decimal:
    return fetch_value(connection, Decimal, _CREDITED, line._asdict())


def amount_owed(connection: Connection, history: History, line: SeatLine, cost: Decimal) -> Decimal:
    """Returns the cost, less any of the unused time that credit notes have given back already."""
    if cost < line.amount and cost < 0 and line.adjusts_invoice is not None:
        if history.has_fee_discounts:
            # A credit note gave back fees less their discount, so it may have cancelled any part.
            return min(line.amount, Decimal(0)) if credited_in_period(connection, line) else cost
        left = find_value(connection, Decimal, _LEFT_BEFORE, line._asdict())
        if left is not None:
            return max(cost, 0 - left)
    return cost


def cost_of_line(history: History, book: PriceBook, line: SeatLine) -> tuple[Decimal, list[Share]]:
    """Works out what the line should cost. It has no shares if its item was never in force."""
    span, currency = Period(line.period_start, line.period_end), history.subscription.currency
    readings = [history]
    if line.type in ("unused_time", "remaining_time") and history.negotiated:
        # A price may be agreed later for time that only a proration of ours has touched.
        agreed = [own for own in history.negotiated if own.id <= (line.negotiated_price or 0)]
        readings.insert(0, replace(history, negotiated=agreed))
    first = None
    # An older line may not say which term it is for, and a plan may have been taken up twice.
    terms = [term for term in history.terms if term.id == line.term] or history.terms
    for term, reading in product(reversed(terms), readings):
        plan, _ = items_of(term, book).get(line.item, (None, 0))
        if plan and plan == line.plan and term.starts_at <= span.start:
            shares = list(shares_of(reading, book, term, line.item, span, line.catalog))
            cost = total_cost(shares, line.quantity, currency)
            if cost == line.amount:
                return cost, shares
            first = first or (cost, shares)
    return first or (total_cost([], line.quantity, currency), [])


def items_of(term: Term, book: PriceBook) -> dict[str, tuple[str, int]]:
    """Returns the term's items that may have a price: the plan that states it, and how many."""
    if term.plan is None or term.agreed.get("is_paused"):
        return {}
    items = {SEATS: (term.plan, term.seats)}
    if term.plan in book.plans_with_base_fee or "base_price" in term.agreed:
        items[BASE] = (term.plan, 1)
    for addon, count in term.addons.items():
        items[addon_item(addon)] = (addon_item(addon), count)
    return items


def shares_of(
    history: History, book: PriceBook, term: Term, item: str, span: Period, catalog: int
) -> Iterator[Share]:
    for used, whole, priced_at, _ in periods_of(history, book, term, span):
        yield Share(used, whole, priced_at, _price(history, book, term, item, priced_at, catalog))


def periods_of(history: History, book: PriceBook, term: Term, span: Period) -> Iterator[Share]:
    """Cuts the span where periods end. The shares have no price."""
    zone, start = history.subscription.timezone, span.start
    while term.plan and start < span.end:
        whole = period = period_at(term.anchor, book.plan(term.plan).months, zone, start)
        # A new interval's periods begin only at its anchor.
        for ruling in reversed(history.terms):
            if ruling.plan and ruling.starts_at <= start and ruling.anchor <= start:
                if ruling is not term:
                    period = period_at(ruling.anchor, book.plan(ruling.plan).months, zone, start)
                break
        used = Period(start, min(span.end, period.end))
        first = history.subscription.prorated_start or period.start
        yield Share(used, whole, max(period.start, min(first, start)), None)
        start = used.end


def own_price(term: Term, item: str) -> object:
    """Returns the price that the term itself states for the item, as it is stored."""
    if addon := addon_of(item):
        return term.agreed.get("addon_prices", {}).get(addon)
    return term.agreed.get("base_price") if item == BASE else term.agreed.get("seat_price")


def _price(
    history: History, book: PriceBook, term: Term, item: str, period_start: datetime, catalog: int
) -> FeePrice | None:
    if term.agreed and (own := own_price(term, item)) is not None:
        return parse_fee_price(own)
    plan = item if addon_of(item) else str(term.plan)
    if item != BASE and (agreements := history.agreed(plan, None, period_start)):
        return agreements[-1].seat_price
    currency = history.subscription.currency
    versions = book.priced_versions.get((plan, currency)) or book.plan_versions[plan]
    catalog = min(catalog, history.kept_version(plan, period_start) or catalog)
    listed = versions[0]
    for version in reversed(versions):
        if version.number <= catalog and version.effective_from <= period_start:
            listed = version
            break
    return listed.plan.base_price if item == BASE else listed.plan.seat_price
