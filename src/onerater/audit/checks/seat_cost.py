"""What seats cost over a stretch of time, worked out afresh from the catalog."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from itertools import product
from typing import NamedTuple

from onerater.audit.checks.history import History
from onerater.audit.checks.rows import SeatLine, Term
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_value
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


class Share(NamedTuple):
    """`used` is charged as its share of `whole`, the interval that one price pays for."""

    used: Period
    whole: Period
    price: Decimal | None

    def cost(self, seats: Decimal | int) -> Decimal | Fraction:
        full = (self.price or Decimal(0)) * seats
        if self.used == self.whole:
            return full
        return prorate(full, self.used.end - self.used.start, self.whole.end - self.whole.start)


def total_cost(shares: list[Share], seats: Decimal | int, currency: str) -> Decimal:
    if len(shares) == 1:
        return round_money(shares[0].cost(seats), currency)
    return round_money(sum((Fraction(s.cost(seats)) for s in shares), Fraction(0)), currency)


def amount_owed(connection: Connection, line: SeatLine, cost: Decimal) -> Decimal:
    """Returns the cost, less any of the unused time that credit notes have given back already."""
    if cost < line.amount and cost < 0 and line.adjusts_invoice is not None:
        left = find_value(connection, Decimal, _LEFT_BEFORE, line._asdict())
        if left is not None:
            return max(cost, 0 - left)
    return cost


def cost_of_line(history: History, book: PriceBook, line: SeatLine) -> tuple[Decimal, list[Share]]:
    """Works out what the line should cost. It has no shares if its plan was never in force."""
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
        if term.plan == line.plan and term.starts_at <= span.start:
            shares = list(shares_of(reading, book, term, span, line.catalog))
            cost = total_cost(shares, line.quantity, currency)
            if cost == line.amount:
                return cost, shares
            first = first or (cost, shares)
    return first or (total_cost([], line.quantity, currency), [])


def shares_of(
    history: History, book: PriceBook, term: Term, span: Period, catalog: int
) -> Iterator[Share]:
    assert term.plan, "only a term with a plan has a seat price"
    zone, start = history.subscription.timezone, span.start
    while start < span.end:
        whole = period = period_at(term.anchor, book.plan(term.plan).months, zone, start)
        # A new interval's periods begin only at its anchor.
        for ruling in reversed(history.terms):
            if ruling.plan and ruling.starts_at <= start and ruling.anchor <= start:
                if ruling is not term:
                    period = period_at(ruling.anchor, book.plan(ruling.plan).months, zone, start)
                break
        used = Period(start, min(span.end, period.end))
        yield Share(used, whole, _seat_price(history, book, term.plan, period.start, catalog))
        start = used.end


def _seat_price(
    history: History, book: PriceBook, plan: str, period_start: datetime, catalog: int
) -> Decimal | None:
    if agreements := history.agreed(plan, None, period_start):
        return agreements[-1].seat_price
    currency = history.subscription.currency
    versions = book.priced_versions.get((plan, currency)) or book.plan_versions[plan]
    for version in reversed(versions):
        if version.number <= catalog and version.effective_from <= period_start:
            return version.plan.seat_price
    return versions[0].plan.seat_price
