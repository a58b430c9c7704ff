"""Billing a period's fees, and prorating each item that changes inside billed time."""

from dataclasses import replace
from datetime import datetime
from fractions import Fraction
from itertools import pairwise

from onerater.billing.billed_fees import BilledFees, start_of
from onerater.billing.fee_discounts import discount_after_change, opening_discount
from onerater.billing.fees import fee_lines
from onerater.catalog.items import DISCOUNT
from onerater.catalog.pricebook import PriceBook
from onerater.invoices.lines import ZERO, FeePeriod, Line, net_of
from onerater.rating.money import round_money
from onerater.rating.periods import Period
from onerater.subscriptions.calendar import fees_due_at, seat_period_at
from onerater.subscriptions.model import Subscription, Term


def bill_next_period(subscription: Subscription, book: PriceBook) -> list[Line]:
    """Returns the next period's fees and their discount, and moves `billed_through` in memory."""
    start = subscription.billed_through
    end = seat_period_at(subscription, book, start).end
    if subscription.ends_at and subscription.credit_unused_seats:
        end = min(end, subscription.ends_at)
    subscription.billed_through = end
    return opening_lines(subscription, book, Period(start, end))


def opening_lines(subscription: Subscription, book: PriceBook, span: Period) -> list[Line]:
    """Returns the fees for time that is not billed yet, on its first terms, and their discount."""
    term = subscription.term_at(span.start)
    lines = fee_lines(subscription, book, term, span)
    if lines and term.agreed.discounts:
        for discount in opening_discount(subscription, book, term, lines, span):
            discount.adjusts = lines[0].key
            lines.append(discount)
    return lines


def period_fee_lines(subscription: Subscription, book: PriceBook, start: datetime) -> list[Line]:
    """Returns what we would bill for the period from `start`, before tax. It changes nothing."""
    return bill_next_period(replace(subscription, billed_through=start), book)


class FeeBiller:
    """Takes one subscription's fees from boundary to boundary, in memory."""

    def __init__(self, subscription: Subscription, book: PriceBook, billed: BilledFees) -> None:
        self._subscription, self._book, self._billed = subscription, book, billed
        self._has_discounts = any(term.agreed.discounts for term in subscription.terms)

    def lines_at(self, boundary: datetime, *, is_last: bool) -> list[Line]:
        """Returns the fees that fall due at the boundary."""
        s, lines = self._subscription, self._settle_changes(boundary)
        if s.fees_in_arrears:
            while s.billed_through < boundary and (
                is_last or fees_due_at(s, self._book) <= boundary
            ):
                lines += self._next_period() + self._settle_changes(boundary)
        elif not is_last and s.billed_through <= boundary:
            lines = self._next_period() + lines
        if is_last:
            lines += self._credit_after_end(boundary)
        if self._has_discounts:
            for line in lines:
                assert line.period_end is not None
                line.fee_pool = FeePeriod(s.id, line.period_end)
        return lines

    def _next_period(self) -> list[Line]:
        lines = bill_next_period(self._subscription, self._book)
        self._billed = BilledFees(list(lines))
        return lines

    def _settle_changes(self, boundary: datetime) -> list[Line]:
        """Prorates each change inside billed time: the old terms' rest back, the new terms' due."""
        s, lines = self._subscription, []
        for old, new in pairwise(s.terms):
            if new.is_settled or new.starts_at > min(boundary, s.billed_through):
                continue
            new.is_settled = True
            if span := self._rest_from(new.starts_at):
                lines += self._prorate(old, new, span)
                lines += self._discount(old, new, span.start)
        return lines

    def _prorate(self, old: Term, new: Term, span: Period) -> list[Line]:
        was, will_be = (
            {line.item: line for line in fee_lines(self._subscription, self._book, term, span)}
            for term in (old, new)
        )
        lines = []
        for item in was | will_be:
            unused, remaining = was.get(item), will_be.get(item)
            if unused and remaining and _cancel_out(unused, remaining):
                continue
            first = self._billed.first_line(item)
            if unused:
                lines.append(self._unused(unused, first))
            if remaining:
                remaining.type = "remaining_time"
                remaining.qualify("line.remaining_time")
                # The item's first charge in the period is itself what later changes adjust.
                if first or unused:
                    self._adjust(remaining, first)
                self._billed.lines.append(remaining)
                lines.append(remaining)
        return lines

    def _credit_after_end(self, end: datetime) -> list[Line]:
        """Credits fees billed past the end: always if their time never began, else on request."""
        s, term, lines = self._subscription, self._subscription.term_at(end), []
        if not (span := self._rest_from(end)):
            return []
        for line in fee_lines(s, self._book, term, span):
            first = self._billed.first_line(line.item)
            if s.credit_unused_seats or (first and first.period_start == end):
                lines.append(self._unused(line, first))
        if not lines:
            return []
        cut = span.start if s.credit_unused_seats else None
        for discount in self._discount(term, term, span.start, cut):
            # Where a credit note came first, ending early must not cost the customer anything.
            if amount := min(discount.amount, -net_of(lines)):
                discount.amount, discount.unit_price = amount, abs(amount)
                lines.append(discount)
        return lines

    def _rest_from(self, start: datetime) -> Period | None:
        s = self._subscription
        start = max(start, s.trial_end or start)
        return Period(start, s.billed_through) if start < s.billed_through else None

    def _unused(self, line: Line, first: Line | None) -> Line:
        line.type = "unused_time"
        line.qualify("line.unused_time")
        line.quantity, line.amount = -line.quantity, 0 - line.amount
        self._adjust(line, first)
        if self._has_discounts and line.adjusts:
            self._limit_to_what_is_not_credited(line)
        self._billed.lines.append(line)
        return line

    def _limit_to_what_is_not_credited(self, unused: Line) -> None:
        """Limits it. A credit gives back fees net of discount, so it cancels more than it says."""
        billed, currency = self._billed, self._subscription.currency
        if (credited := billed.credited.get(str(unused.item), ZERO)) <= 0:
            return
        paid = max(billed.fees - billed.discount, credited)
        cancelled = Fraction(credited * billed.fees) / Fraction(paid)
        charged = net_of(line for line in billed.lines if line.item == unused.item)
        left = round_money(max(Fraction(charged) - cancelled, Fraction(0)), currency)
        if left < -unused.amount:
            unused.amount, unused.unit_price = 0 - left, None

    def _adjust(self, line: Line, first: Line | None) -> None:
        # Fees that were billed before an import have no line of ours to name.
        if first and start_of(first) <= start_of(line):
            line.adjusts = first.key
        # Nor do our own lines limit what a discounted period of theirs can give back.
        if not line.adjusts or (self._has_discounts and not self._billed.is_opened_by_us):
            line.seat_period = (self._subscription.id, self._subscription.billed_through)

    def _discount(
        self, old: Term, new: Term, start: datetime, end: datetime | None = None
    ) -> list[Line]:
        if not self._has_discounts:
            return []
        billed = self._billed
        lines = discount_after_change(
            self._subscription, self._book, billed, old, new, start, end=end
        )
        items = (line.item for line in billed.lines if line.item != DISCOUNT)
        for line in lines:
            self._adjust(line, next(filter(None, map(billed.first_line, items)), None))
        billed.lines += lines
        return lines


def _cancel_out(unused: Line, remaining: Line) -> bool:
    was = (unused.plan, unused.quantity, unused.amount)
    return was == (remaining.plan, remaining.quantity, remaining.amount)
