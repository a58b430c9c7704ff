"""What seats cost over a stretch of time, worked out afresh from the catalog."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from onerater.audit.history import History
from onerater.catalog.pricebook import PriceBook
from onerater.rating.money import prorate, round_money
from onerater.rating.periods import Period, period_at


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


def shares_of_line(history: History, book: PriceBook, line: Any) -> list[Share]:
    """Empty if the subscription was never on the line's plan."""
    span, currency = Period(line.period_start, line.period_end), history.subscription.currency
    shares: list[Share] = []
    # A line does not say which term it is for, and a plan may have been taken up more than once.
    for term in reversed(history.terms):
        if term.plan == line.plan and term.starts_at <= span.start:
            shares = list(shares_of(history, book, term, span, line.catalog_version))
            if total_cost(shares, line.quantity, currency) == line.amount:
                break
    return shares


def shares_of(
    history: History, book: PriceBook, term: Any, span: Period, version: int | None = None
) -> Iterator[Share]:
    zone, start = history.subscription.timezone, span.start
    while start < span.end:
        whole = period = period_at(term.anchor, book.plan(term.plan).months, zone, start)
        # A new interval's periods begin only at its anchor.
        ruling = next(
            (t for t in reversed(history.terms) if t.plan and max(t.starts_at, t.anchor) <= start),
            term,
        )
        if ruling is not term:
            period = period_at(ruling.anchor, book.plan(ruling.plan).months, zone, start)
        used = Period(start, min(span.end, period.end))
        yield Share(used, whole, _seat_price(history, book, term.plan, period.start, version))
        start = used.end


def _seat_price(
    history: History, book: PriceBook, plan: str, period_start: datetime, version: int | None
) -> Decimal | None:
    own = history.negotiated_at(plan, None, period_start)
    if own and own.seat_price is not None:
        return Decimal(own.seat_price)
    in_force = book.plan_at(plan, period_start)
    if in_force.effective_from == period_start:
        # A catalog applied at the very instant may have come just after the sweep.
        history_of_plan = book.plan_versions[plan]
        older = [v for v in history_of_plan if v.effective_from < period_start][-1:]
        at_once = [v for v in history_of_plan if v.effective_from == period_start]
        in_force = next((v for v in older + at_once if v.number == version), in_force)
    return in_force.plan.seat_price
