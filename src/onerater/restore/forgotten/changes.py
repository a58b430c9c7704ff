"""Changes made to a subscription since the backup, as far as its invoices give them away."""

from copy import copy
from dataclasses import dataclass, field
from datetime import datetime

from onerater.billing.fee_periods import bill_next_period
from onerater.catalog.pricebook import PriceBook
from onerater.changes.terms import TermsChange, invoice_at_once, write_terms
from onerater.core.db.pool import Connection
from onerater.core.inputs import parse_input
from onerater.errors import RefusedError
from onerater.invoices.line_types import TRAITS
from onerater.rating.periods import format_time
from onerater.restore.forgotten.invoice_list import Issued, IssuedLine
from onerater.subscriptions.calendar import (
    INSTANT,
    next_due,
    next_seat_boundary,
    seat_period_at,
    usage_period_at,
)
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.subscriptions.dates import set_end
from onerater.usage.store.routing_changes import note_routing_change


@dataclass
class LostChanges:
    """Remakes the changes of a locked subscription, whose invoices reach to `billed_until`."""

    connection: Connection
    book: PriceBook
    subscription: Subscription
    billed_until: datetime
    made: list[str] = field(default_factory=list)

    def make_again(
        self, issued: Issued, beside: list[IssuedLine], boundary: datetime
    ) -> Subscription:
        """Changes it so that a sweep to `boundary` raises the seats of `issued` and `beside`."""
        seats = [line for line in (*issued.lines, *beside) if line.is_for_seats]
        ends_at = self.subscription.ends_at
        is_past_end = ends_at and any(line.period_start == ends_at for line in _charged(seats))
        if ends_at and (is_past_end or self.billed_until > ends_at):
            self._set_end(None, is_credited=False)
        for start in sorted({line.period_start for line in seats if line.period_start}):
            starting = [line for line in seats if line.period_start == start]
            if charged := _charged(starting):
                self._set_terms(start, self._plan_of(charged[-1], start), charged[-1].seats or 0)
            else:
                self._stop_seats(start, is_credited=True)
        self._notice_an_end(issued, boundary)
        if any(line.is_proration for line in seats):
            self.subscription.invoice_at = invoice_at_once(
                self.connection, self.subscription, boundary
            )
        self.subscription.current_period_end = next_due(self.subscription, self.book)
        return self.subscription

    def _notice_an_end(self, issued: Issued, boundary: datetime) -> None:
        s, book = self.subscription, self.book
        seat_line = next((line for line in issued.lines if line.type == "seats"), None)
        if seat_line and (end := seat_line.period_end):
            if end < seat_period_at(s, book, end - INSTANT).end:
                self._set_end(end, is_credited=True)
        elif s.ends_at and s.ends_at <= boundary:
            return
        elif s.billed_through <= boundary and bill_next_period(copy(s), book):
            self._stop_seats(s.billed_through, is_credited=False)
        elif boundary < usage_period_at(s, book, boundary - INSTANT).end and any(
            line.kind == "usage" and line.period_end == boundary > s.usage_closed_through
            for line in issued.lines
        ):
            self._set_end(boundary, is_credited=False)

    def _stop_seats(self, start: datetime, *, is_credited: bool) -> None:
        """Ends it at `start`, unless the backup or a later invoice knows better."""
        s = self.subscription
        if any(term.starts_at == start for term in s.terms):
            return
        if self.billed_until > start:
            self._set_terms(start, s.term_at(start).plan, 0)
        else:
            self._set_end(start, is_credited=is_credited)

    def _plan_of(self, line: IssuedLine, start: datetime) -> str | None:
        book, s = self.book, self.subscription
        if line.plan in book.plan_versions:
            return line.plan
        # Earlier lists name the plan only in the description.
        name = line.description.removesuffix(", remaining time").removesuffix(" seats")
        plans = [
            plan
            for plan, versions in book.plan_versions.items()
            if book.is_sold_in(plan, s.currency)
            and any(name in (plan, version.plan.name) for version in versions)
        ]
        if (current := s.term_at(start).plan) in plans:
            return current
        if len(plans) != 1:
            raise RefusedError(f"No one plan is named {name!r}: apply the latest catalog.")
        return plans[0]

    def _set_terms(self, start: datetime, plan: str | None, seats: int) -> None:
        s, term = self.subscription, self.subscription.term_at(start)
        if (term.plan, term.seats) != (plan, seats):
            boundary = next_seat_boundary(s, self.book, start - INSTANT)
            change = parse_input(TermsChange, {"plan": plan, "seats": seats})
            write_terms(self.connection, s, self.book, change, start, boundary)
            self._note(f"{seats} seats on {plan} from {format_time(start)}")

    def _set_end(self, end: datetime | None, *, is_credited: bool) -> None:
        if end != self.subscription.ends_at:
            set_end(self.connection, self.subscription.id, end, credit_unused=is_credited)
            self._note(f"ends at {format_time(end)}" if end else "no longer set to end")

    def _note(self, change: str) -> None:
        note_routing_change(self.connection, [self.subscription.id])
        self.subscription = load_subscription(self.connection, self.subscription.id)
        self.made.append(f"{self.subscription.id}: {change}.")


def _charged(lines: list[IssuedLine]) -> list[IssuedLine]:
    return [line for line in lines if not TRAITS[line.type].only_gives_back]
