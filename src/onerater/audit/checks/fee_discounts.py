"""A period's discount lines add up to what its terms take off its fees."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from onerater.audit.checks.history import History
from onerater.audit.checks.remedies import settle_difference
from onerater.audit.checks.rows import SeatLine, Term
from onerater.audit.checks.seat_cost import (
    credited_in_period,
    items_of,
    periods_of,
    shares_of,
    total_cost,
)
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.findings.store.findings import Finding
from onerater.findings.wording import span
from onerater.rating.money import prorate, round_money
from onerater.rating.periods import Period

_ZERO = Decimal(0)


class Discounted(NamedTuple):
    """A stretch of a period in which the same discounts were in force."""

    time: Period
    fees: Fraction
    discounts: list[dict[str, str]]
    off: Fraction


class Reckoning(NamedTuple):
    stretches: list[Discounted]
    # Of our own lines.
    fees: Decimal
    owed: Decimal
    # What an earlier system is taken to have given, which `owed` is net of.
    given_elsewhere: Decimal


def check_fee_discounts(
    connection: Connection, history: History, book: PriceBook, lines: Sequence[SeatLine]
) -> Iterator[Finding]:
    s, periods = history.subscription, defaultdict(list)
    for line in lines:
        periods[line.period_end].append(line)
    for end, own in periods.items():
        given = -sum((x.amount for x in own if x.type == "fee_discount"), _ZERO)
        terms = [term for term in history.terms if term.is_settled]
        if not (given or history.has_fee_discounts):
            continue
        owed = reckon(history, book, own, terms).owed
        if given != owed and not is_limited_by_credit(connection, history, book, own, terms, given):
            time = span(min(line.period_start for line in own), end)
            number = max(own, key=lambda line: line.invoice).number
            yield history.finding(
                "fee_discount",
                str(end),
                f"The fees of {s.id} {time} were discounted by {given:f} {s.currency}, "
                f"but its terms take off {owed:f}.",
                settle_difference(s.id, owed - given, number),
                abs(owed - given),
            )


def is_limited_by_credit(
    connection: Connection,
    history: History,
    book: PriceBook,
    lines: Sequence[SeatLine],
    terms: list[Term],
    given: Decimal,
) -> bool:
    """Whether a credit note explains it: what that gave back is neither discounted nor charged."""
    if not (credited := credited_in_period(connection, lines[0])):
        return False
    whole = reckon(history, book, lines, terms, may_be_cut=False)
    least = min(reckon(history, book, lines, terms).owed, max(whole.fees - credited, _ZERO))
    before_end = _before_end(history, lines, terms)
    return least <= given <= reckon(history, book, before_end, terms, may_be_cut=False).owed


def reckon(
    history: History,
    book: PriceBook,
    lines: Sequence[SeatLine],
    terms: list[Term],
    *,
    may_be_cut: bool = True,
) -> Reckoning:
    """Works out the discount on one period's lines, under the terms that are charged for."""
    s, through = history.subscription, lines[0].period_end
    fees = [(x.period_start, x.amount) for x in lines if x.type != "fee_discount"]
    ours, start = _sum(fees), min(line.period_start for line in lines)
    in_force, elsewhere = _from_first_billed(terms, lines), _ZERO
    if not any(line.kind == "subscription" for line in lines):
        first = in_force[0]
        start = next(periods_of(history, book, first, Period(start, through))).priced_at
        time, earlier = Period(start, through), []
        for item, (_, count) in items_of(first, book).items():
            shares = list(shares_of(history, book, first, item, time, lines[0].catalog))
            earlier.append((start, total_cost(shares, count, s.currency)))
        stretches = _stretches(history, book, [first], earlier, time, through)
        elsewhere, fees = _rounded(stretches, earlier, s.currency), fees + earlier
    end = through
    if may_be_cut and s.status == "canceled" and s.credit_unused_seats and s.ends_at:
        end = max(min(s.ends_at, through), start)
    stretches = _stretches(history, book, in_force, fees, Period(start, end), through)
    owed = _rounded(stretches, fees, s.currency) - elsewhere
    if end < through and (earlier_lines := _before_end(history, lines, terms)):
        # An end takes back no more discount than it gives back of fees.
        whole = reckon(history, book, earlier_lines, terms, may_be_cut=False)
        owed = max(owed, whole.owed - (whole.fees - ours))
    return Reckoning(stretches, ours, owed, elsewhere)


def _before_end(history: History, lines: Sequence[SeatLine], terms: list[Term]) -> list[SeatLine]:
    """Leaves out what the end gave back. A discount line says nothing of the fees, and stays."""
    at_end = ("unused_time", history.subscription.ends_at, terms[-1].id)
    return [x for x in lines if (x.type, x.period_start, x.term) != at_end] or list(lines)


def _from_first_billed(terms: list[Term], lines: Sequence[SeatLine]) -> list[Term]:
    """Returns the terms from the one on which the period was first billed, by whoever did."""
    ids = [term.id for term in terms]
    opening = [line for line in lines if line.kind == "subscription"]
    places = [
        ids.index(line.term) - (not opening and line.type != "unused_time")
        for line in opening or lines
        if line.term in ids
    ]
    return terms[max(min(places, default=0), 0) :]


def _stretches(
    history: History,
    book: PriceBook,
    terms: list[Term],
    fees: list[tuple[datetime, Decimal]],
    time: Period,
    through: datetime,
) -> list[Discounted]:
    found: list[tuple[Period, list[dict[str, str]], Fraction]] = []
    start = time.start
    for term, following in zip(terms, [*terms[1:], None], strict=True):
        end = min(max(following.starts_at, start), through) if following else through
        discounts = [] if term.agreed.get("is_paused") else term.agreed.get("discounts", [])
        periods = Fraction(0)
        for share in periods_of(history, book, term, Period(start, min(end, time.end))):
            periods += share.fraction
        if found and found[-1][1] == discounts:
            earlier, _, so_far = found.pop()
            start, periods = earlier.start, periods + so_far
        found.append((Period(start, end), discounts, periods))
        start = end
    stretches = []
    for stretch, discounts, periods in found:
        accrued = Fraction(0)
        for since, amount in fees:
            if (used_from := max(since, stretch.start)) < stretch.end:
                accrued += prorate(amount, stretch.end - used_from, through - since)
        left = accrued = max(accrued, Fraction(0))
        for each in discounts:
            left -= left * Fraction(each.get("percent", 0)) / 100
            left = max(left - periods * Fraction(each.get("amount", 0)), Fraction(0))
        if discounts and stretch.start < stretch.end:
            stretches.append(Discounted(stretch, accrued, discounts, accrued - left))
    return stretches


def _rounded(
    stretches: list[Discounted], fees: list[tuple[datetime, Decimal]], currency: str
) -> Decimal:
    off = round_money(sum((each.off for each in stretches), Fraction(0)), currency)
    return min(off, max(_sum(fees), _ZERO))


def _sum(fees: list[tuple[datetime, Decimal]]) -> Decimal:
    return sum((amount for _, amount in fees), _ZERO)
