"""At every instant, our lines add up to the seats subscribed to, once, at the right price."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from itertools import pairwise

from onerater.audit.checks.documents import WHOLE_LINES
from onerater.audit.checks.fee_discounts import check_fee_discounts
from onerater.audit.checks.history import History
from onerater.audit.checks.ownership import FOR_EVER
from onerater.audit.checks.remedies import RESTORE, settle_difference
from onerater.audit.checks.rows import FreePeriod, SeatLine
from onerater.audit.checks.seat_cost import (
    amount_owed,
    cost_of_line,
    credited_in_period,
    items_of,
    own_price,
    periods_of,
    shares_of,
    total_cost,
)
from onerater.catalog.items import BASE, SEATS, addon_of
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_value
from onerater.findings.store.findings import Finding
from onerater.findings.wording import span
from onerater.rating.money import format_quantity
from onerater.rating.periods import Period, format_time

SEAT_LINES = f"""
    SELECT l.subscription, l.invoice, l.position, l.type, l.kind,
           coalesce(l.item, 'seats') AS item, l.plan, l.term, l.quantity,
           l.amount, l.period_start, l.period_end, l.negotiated_price, l.adjusts_invoice,
           l.adjusts_position, i.number, coalesce(i.catalog_version, 0) AS catalog
    FROM {WHOLE_LINES} l JOIN invoices i ON i.id = l.invoice
    WHERE l.rater = 'onerater' AND l.subscription IS NOT NULL AND l.period_start < l.period_end
      AND (l.kind = 'subscription' OR l.type IN ('unused_time', 'remaining_time', 'fee_discount'))
    ORDER BY l.subscription, l.period_start, l.invoice, l.position
"""

# Whether credit notes, at some point, left nothing of a seat line and its prorations. A reissue
# takes and gives the same, at one instant.
_WAS_GIVEN_BACK = """
    SELECT coalesce(bool_or(rest <= 0 AND has_credit), false) FROM (
        SELECT %(amount)s + sum(l.amount) OVER so_far AS rest,
               bool_or(l.type = 'credit') OVER so_far AS has_credit
        FROM invoice_lines l JOIN invoices i ON i.id = l.invoice
        WHERE (l.adjusts_invoice, l.adjusts_position) IN (
            SELECT %(invoice)s, %(position)s UNION ALL
            SELECT invoice, position FROM invoice_lines
            WHERE (adjusts_invoice, adjusts_position) = (%(invoice)s, %(position)s))
        WINDOW so_far AS (ORDER BY coalesce(
            (SELECT min(id) FROM invoices WHERE replaces = i.credits AND id > i.id), i.id))) steps
"""

FREE_PERIODS = "SELECT subscription, period_start FROM usage_periods WHERE is_trial ORDER BY 1, 2"

# An item's name, and the plan that prices it.
_Item = tuple[str, str | None]
# From each instant on, how many more are billed than are owed.
_Changes = dict[datetime, list[tuple[_Item, Decimal]]]


def check_seats(
    connection: Connection,
    history: History,
    book: PriceBook,
    lines: list[SeatLine],
    free: list[FreePeriod],
) -> Iterator[Finding]:
    s = history.subscription
    if not lines and all(ownership.rater == "stripe" for ownership in history.ownerships):
        return
    fees = [line for line in lines if line.type != "fee_discount"]
    if history.has_fee_discounts or len(fees) < len(lines):
        yield from check_fee_discounts(connection, history, book, lines)
    for line in fees:
        cost, _ = cost_of_line(history, book, line)
        right = amount_owed(connection, history, line, cost)
        if excess := line.amount - right:
            yield history.finding(
                "seat_price",
                f"{line.number} {line.position}",
                f"Line {line.position} of {line.number} charges {line.amount:f} {s.currency} for "
                f"{_named(line.item)} that cost {right:f}.",
                settle_difference(s.id, excess, line.number),
                abs(excess),
            )
    yield from _check_billed_once(connection, history, book, fees, _lapses(history, free))
    yield from _check_new_prices_are_billed(history, book, fees)
    due_at = s.billed_through
    if s.fees_in_arrears:
        term = history.term_at(due_at)
        due_at = next(periods_of(history, book, term, Period(due_at, FOR_EVER))).used.end
    is_swept = s.stripe_sub_id is None and s.status in ("trialing", "active")
    if is_swept and s.current_period_end > due_at:
        cause = (
            f"{s.id} is billed through {format_time(s.billed_through)}, but no sweep will look at "
            f"it before {format_time(s.current_period_end)}."
        )
        yield history.finding("seats_not_billed", "schedule", cause, RESTORE)


def _named(item: str) -> str:
    return {SEATS: "seats", BASE: "base fees"}.get(item) or f"{addon_of(item)} add-ons"


def _check_new_prices_are_billed(
    history: History, book: PriceBook, lines: list[SeatLine]
) -> Iterator[Finding]:
    """Finds a change of price alone that was never prorated, which no count would show."""
    s = history.subscription
    for old, new in pairwise(history.terms):
        if old.agreed == new.agreed or not new.is_settled:
            continue
        running = [x for x in lines if x.period_start < new.starts_at < x.period_end]
        prorated = {line.item for line in lines if line.term == new.id}
        for item, line in {x.item: x for x in running if x.item not in prorated}.items():
            fee, time = items_of(new, book).get(item), Period(new.starts_at, line.period_end)
            is_repriced = own_price(old, item) != own_price(new, item)
            if fee and fee == items_of(old, book).get(item) and is_repriced:
                was, will_be = (
                    total_cost(
                        list(shares_of(history, book, t, item, time, line.catalog)),
                        fee[1],
                        s.currency,
                    )
                    for t in (old, new)
                )
                if was != will_be and will_be:
                    cause = (
                        f"{s.id} was not billed the new price of its {_named(item)} {span(*time)}."
                    )
                    remedy = settle_difference(s.id, was - will_be, line.number)
                    subject = f"{item} {time.start}"
                    yield history.finding("seat_price", subject, cause, remedy, abs(was - will_be))


def _lapses(history: History, free: list[FreePeriod]) -> list[Period]:
    """Finds the times from an end with us to a revival in Stripe, which free periods mark."""
    return [
        Period(period.period_start, ownership.ends_at)
        for ownership in history.ownerships
        if ownership.rater == "onerater" and ownership.ends_at
        for period in free
        if (history.subscription.prorated_start or history.terms[0].anchor)
        <= period.period_start
        < ownership.ends_at
        and ownership.starts_at <= period.period_start
    ]


def _check_billed_once(
    connection: Connection,
    history: History,
    book: PriceBook,
    lines: list[SeatLine],
    lapses: list[Period],
) -> Iterator[Finding]:
    changes: _Changes = defaultdict(list)
    billed = (((x.item, x.plan), x.quantity, x.period_start, x.period_end) for x in lines)
    for item, seats, start, end in (*billed, *_seats_owed(history, book, lines)):
        if start < end:
            changes[start].append((item, seats))
            changes[end].append((item, -seats))
    excess: dict[_Item, Decimal] = defaultdict(Decimal)
    for start, end in pairwise(sorted(changes.keys() | {lapse.start for lapse in lapses})):
        for item, seats in changes[start]:
            excess[item] += seats
        for item, seats in excess.items():
            if seats > 0 and _was_given_back(connection, history, lines, item[0], start):
                continue
            if seats > 0 or (seats < 0 and not any(x.start <= start < x.end for x in lapses)):
                yield from _miscounted(history, book, lines, item, seats, Period(start, end))


def _was_given_back(
    connection: Connection, history: History, lines: list[SeatLine], item: str, at: datetime
) -> bool:
    """Says whether the seats at that time were credited in full, so that no proration follows."""
    return any(
        credited_in_period(connection, line)
        if history.has_fee_discounts
        else fetch_value(connection, bool, _WAS_GIVEN_BACK, line._asdict())
        for line in lines
        if line.item == item
        and line.adjusts_invoice is None
        and line.period_start <= at < line.period_end
    )


def _seats_owed(
    history: History, book: PriceBook, lines: list[SeatLine]
) -> Iterator[tuple[_Item, Decimal, datetime, datetime]]:
    """Yields items over time: negative if owed, and positive if an earlier system billed them."""
    s, first = history.subscription, history.terms[0]
    latest = max((line.period_start for line in lines if line.kind == "subscription"), default=None)
    through = s.billed_through
    if s.status == "canceled" and s.ends_at and s.stripe_sub_id is None:
        is_credited = s.credit_unused_seats or latest == s.ends_at
        through = s.ends_at if is_credited else max(through, s.ends_at)
    trial_end = s.prorated_start or first.anchor
    for ownership in history.ownerships:
        if ownership.rater == "stripe":
            trial_end = s.trial_end or ownership.starts_at
            continue
        start, end = max(ownership.starts_at, trial_end), ownership.ends_at or through
        if ownership.rater == "elsewhere":
            billed = next((t for t in history.terms if t.starts_at == ownership.starts_at), first)
            for item, (plan, count) in items_of(billed, book).items():
                yield (item, plan), Decimal(count), start, end
            end = min(end, through) if s.status == "canceled" else end
        # A change is charged for at the next boundary, so the latest ones may still be waiting.
        due_before = latest or history.ownerships[0].starts_at
        terms = [t for t in history.terms if t.is_settled or t.starts_at < due_before]
        for term, following in pairwise([*terms, None]):
            if term:
                until = following.starts_at if following else FOR_EVER
                for item, (plan, count) in items_of(term, book).items():
                    yield (item, plan), Decimal(-count), max(start, term.starts_at), min(end, until)


def _miscounted(
    history: History,
    book: PriceBook,
    lines: list[SeatLine],
    billed: _Item,
    excess: Decimal,
    time: Period,
) -> Iterator[Finding]:
    s, (item, plan) = history.subscription, billed
    terms = (history.term_at(time.start), *reversed(history.terms))
    term = next((t for t in terms if t.plan == plan or addon_of(item) in t.addons), None)
    # A catalog applied at the very instant may have come just after the sweep.
    earlier = [v.number for v in book.versions.values() if v.effective_from < time.start]
    for catalog in (max(earlier, default=1), book.version):
        shares = list(shares_of(history, book, term, item, time, catalog)) if term else []
        # An item without a price gives no line, nor does a base fee of 0.
        free = (None, 0) if item == BASE else (None,)
        if shares and all(share.price in free for share in shares):
            return
    amount = total_cost(shares, excess, s.currency)
    if term and any(not isinstance(share.price, Decimal | None) for share in shares):
        # What one more costs depends on the tier that it falls in.
        _, count = items_of(history.term_at(time.start), book).get(item, (None, 0))
        amount = total_cost(shares, count + excess, s.currency) - total_cost(
            shares, count, s.currency
        )
    numbers = [x.number for x in lines if x.period_start < time.end and time.start < x.period_end]
    what = _named(item) if addon_of(item) else f"{plan} {_named(item)}"
    seats = f"{format_quantity(abs(excess))} of its {what} {span(*time)}"
    if excess > 0:
        kind = "seats_billed_twice"
        cause = (
            f"{s.id} was billed twice, or for time not ours, for {seats} ({', '.join(numbers)})."
        )
    else:
        kind, cause = "seats_not_billed", f"{s.id} was never billed for {seats}."
    remedy = settle_difference(s.id, amount, numbers[-1] if numbers else None)
    subject = f"{plan} base" if item == BASE else plan
    yield history.finding(kind, f"{subject} {time.start}", cause, remedy, abs(amount))
