"""Changes made to a subscription since the backup, as far as its invoices give them away."""

from copy import copy
from dataclasses import dataclass, field
from datetime import datetime

from onerater.billing.fee_periods import bill_next_period
from onerater.billing.fees import fee_lines
from onerater.catalog.items import BASE, DISCOUNT, SEATS, addon_of
from onerater.catalog.pricebook import PriceBook
from onerater.changes.terms import TermsChange, invoice_at_once, write_terms
from onerater.core.db.pool import Connection
from onerater.core.inputs import parse_input
from onerater.errors import RefusedError
from onerater.invoices.line_types import TRAITS
from onerater.rating.periods import Period, format_time
from onerater.restore.forgotten.invoice_list import Issued, IssuedLine
from onerater.subscriptions.calendar import (
    INSTANT,
    fees_due_at,
    next_due,
    next_seat_boundary,
    seat_period_at,
    usage_period_at,
)
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.subscriptions.dates import save_rest_of_minimums, set_end
from onerater.subscriptions.views import addons_in_words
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
            if starting := [x for x in seats if x.period_start == start and x.item != DISCOUNT]:
                self._follow(starting, start)
        self._notice_an_end(issued, boundary)
        self._owe_rest_of_minimums(issued, seats, boundary)
        if any(line.is_proration for line in seats):
            self.subscription.invoice_at = invoice_at_once(
                self.connection, self.subscription, boundary
            )
        self.subscription.current_period_end = next_due(self.subscription, self.book)
        return self.subscription

    def _follow(self, lines: list[IssuedLine], start: datetime) -> None:
        """Makes the change that the fee lines from `start` show."""
        charged, owed = _charged(lines), self._items_owed(start)
        dropped = {line.item for line in lines if line not in charged}
        if any(line.kind == "subscription" for line in lines):
            dropped |= owed
        elif not charged and dropped >= owed:
            # Terms that the backup has for that instant say why.
            if all(term.starts_at != start for term in self.subscription.terms):
                self._stop_seats(start, is_credited=True)
            return
        counts = dict.fromkeys(dropped, 0) | {x.item: int(x.quantity) for x in charged}
        of_the_plan = [line for line in charged if line.item in (SEATS, BASE)]
        self._set_terms(
            start, self._plan_of(of_the_plan[-1], start) if of_the_plan else None, counts
        )

    def _items_owed(self, start: datetime) -> set[str | None]:
        s, time = self.subscription, Period(start, start + INSTANT)
        return {line.item for line in fee_lines(s, self.book, s.term_at(start), time)}

    def _notice_an_end(self, issued: Issued, boundary: datetime) -> None:
        s, book = self.subscription, self.book
        seat_line = next((line for line in issued.lines if line.kind == "subscription"), None)
        if seat_line and (end := seat_line.period_end):
            if end < seat_period_at(s, book, end - INSTANT).end:
                self._set_end(end, is_credited=True)
            elif s.fees_in_arrears and boundary < end:
                self._set_end(boundary, is_credited=False)
        elif s.ends_at and s.ends_at <= boundary:
            return
        elif fees_due_at(s, book) <= boundary and bill_next_period(copy(s), book):
            self._stop_seats(s.billed_through, is_credited=False)
        elif boundary < usage_period_at(s, book, boundary - INSTANT).end and any(
            line.kind == "usage" and line.period_end == boundary > s.usage_closed_through
            for line in issued.lines
        ):
            self._set_end(boundary, is_credited=False)

    def _owe_rest_of_minimums(
        self, issued: Issued, seats: list[IssuedLine], boundary: datetime
    ) -> None:
        """Ends it inside its committed term, as the list says, once its documents get that far."""
        if (rest := issued.rest_of_minimums) is None or boundary < rest.ends_at:
            return
        if all(line.period_start and line.period_start < rest.ends_at for line in _charged(seats)):
            self._set_end(rest.ends_at, is_credited=False)
            s = self.subscription
            s.rest_of_period_minimum, s.rest_of_phase_minimum = rest.period, rest.phase
            save_rest_of_minimums(self.connection, s)

    def _stop_seats(self, start: datetime, *, is_credited: bool) -> None:
        """Ends it at `start`, unless a later invoice knows better."""
        s = self.subscription
        if self.billed_until > start or (s.fees_in_arrears and is_credited):
            self._set_terms(start, None, dict.fromkeys(self._items_owed(start), 0))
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

    def _set_terms(self, start: datetime, plan: str | None, counts: dict[str | None, int]) -> None:
        """Sets the plan, if one is given, and how many there are of these items."""
        s, term = self.subscription, self.subscription.term_at(start)
        plan, seats = plan or term.plan, counts.get(SEATS, term.seats)
        addons = {
            addon: count
            for item, count in counts.items()
            if (addon := addon_of(item or "")) and term.addons.get(addon, 0) != count
        }
        if addons or (term.plan, term.seats) != (plan, seats):
            boundary = next_seat_boundary(s, self.book, start - INSTANT)
            change = parse_input(TermsChange, {"plan": plan, "seats": seats, "addons": addons})
            write_terms(self.connection, s, self.book, change, start, boundary)
            extras = f", and {addons_in_words(addons)}," if addons else ""
            self._note(f"{seats} seats on {plan}{extras} from {format_time(start)}")

    def _set_end(self, end: datetime | None, *, is_credited: bool) -> None:
        if end != self.subscription.ends_at:
            set_end(self.connection, self.subscription.id, end, credit_unused=is_credited)
            self._note(f"ends at {format_time(end)}" if end else "no longer set to end")

    def _note(self, change: str) -> None:
        note_routing_change(self.connection, [self.subscription.id])
        self.subscription = load_subscription(self.connection, self.subscription.id)
        self.made.append(f"{self.subscription.id}: {change}.")


def boundary_of(issued: Issued, subscription: Subscription, book: PriceBook) -> datetime | None:
    """Returns how far the sweep had got when it raised the document."""
    fees = [line for line in issued.lines if line.kind == "subscription"]
    if not (subscription.fees_in_arrears and fees):
        return issued.billed_at
    start, end = fees[0].period_start, fees[0].period_end
    assert start and end
    # An end in mid period brings its fees forward, and cuts its usage short.
    cuts = [
        at
        for line in issued.lines
        if line.kind == "usage" and (at := line.period_end) and start < at
        if at < usage_period_at(subscription, book, at - INSTANT).end
    ]
    return min(end, subscription.ends_at or end, issued.issued_at, *cuts)


def _charged(lines: list[IssuedLine]) -> list[IssuedLine]:
    return [x for x in lines if not TRAITS[x.type].only_gives_back and x.item != DISCOUNT]
