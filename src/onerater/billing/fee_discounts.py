"""The discount on a period's fees: what is owed on all its lines so far, less what was given."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from itertools import groupby, pairwise

from onerater.billing.billed_fees import BilledFees, start_of
from onerater.billing.fees import fee_lines, shares_of_periods
from onerater.catalog.items import DISCOUNT
from onerater.catalog.pricebook import PriceBook
from onerater.invoices.lines import ZERO, Line, net_of
from onerater.languages.discounts import discounts_phrase
from onerater.languages.phrases import Phrase
from onerater.rating.fees import discount_on
from onerater.rating.money import prorate, round_money
from onerater.rating.periods import Period
from onerater.subscriptions.calendar import seat_period_at
from onerater.subscriptions.model import Subscription, Term


def opening_discount(
    subscription: Subscription, book: PriceBook, term: Term, fees: list[Line], span: Period
) -> list[Line]:
    """Returns the line that comes off a period's fees as they are first billed, if any does."""
    periods = sum(share for _, share in shares_of_periods(subscription, book, term, span))
    off = discount_on(Fraction(net_of(fees)), term.agreed.discounts, periods)
    return _line(subscription, term, term, -round_money(off, subscription.currency), span)


def discount_after_change(
    subscription: Subscription,
    book: PriceBook,
    billed: BilledFees,
    old: Term,
    new: Term,
    start: datetime,
    *,
    end: datetime | None = None,
) -> list[Line]:
    """Returns the line that puts the discount right, once `billed` has the change's prorations.

    With `end`, the period is cut short there.
    """
    s, through = subscription, subscription.billed_through
    terms = _terms_billed(s, billed, old, new)
    fees, given = [line for line in billed.lines if line.item != DISCOUNT], billed.discount
    opening = min([start, *map(start_of, billed.lines)])
    if not billed.is_opened_by_us:
        # An earlier system is taken to have billed what was agreed.
        opening = seat_period_at(s, book, opening).start
        earlier = fee_lines(s, book, terms[0], Period(opening, through))
        given += _owed(s, book, terms[:1], earlier, Period(opening, through))
        fees += earlier
    owed = _owed(s, book, terms, fees, Period(opening, end or through))
    # What a credit note has given back cannot come off the fees again.
    owed = min(owed, max(net_of(fees) - billed.all_credited, ZERO))
    return _line(s, old, new, given - owed, Period(start, through))


def _terms_billed(
    subscription: Subscription, billed: BilledFees, old: Term, new: Term
) -> list[Term]:
    """Returns the terms from the one on which the period was first billed up to `new`."""
    places = {term.id: place for place, term in enumerate(subscription.terms)}
    first = places[old.id]
    for line in billed.lines:
        if line.term in places:
            # Otherwise the first line is for a change, and names the term that followed it.
            names_its_own = billed.is_opened_by_us or line.type == "unused_time"
            first = min(first, places[line.term] if names_its_own else places[line.term] - 1)
    return subscription.terms[max(first, 0) : places[new.id] + 1]


def _owed(
    subscription: Subscription,
    book: PriceBook,
    terms: Sequence[Term],
    fees: Sequence[Line],
    time: Period,
) -> Decimal:
    """Returns the discount on the fees, rounded once.

    A percentage applies to what accrued while it was in force, and an amount is prorated by time.
    """
    through = subscription.billed_through
    starts = [time.start, *(max(term.starts_at, time.start) for term in terms[1:])]
    stretches = zip(terms, pairwise([*starts, through]), strict=True)
    total = Fraction(0)
    for discounts, group in groupby(stretches, lambda each: each[0].agreed.discounts_in_force):
        if discounts:
            alike = list(group)
            periods = sum(
                share
                for term, (start, end) in alike
                for _, share in shares_of_periods(
                    subscription, book, term, Period(start, min(end, time.end))
                )
            )
            accrued = _accrued(fees, Period(alike[0][1][0], alike[-1][1][1]), through)
            total += discount_on(max(accrued, Fraction(0)), discounts, periods)
    return min(round_money(total, subscription.currency), max(net_of(fees), ZERO))


def _accrued(fees: Sequence[Line], time: Period, through: datetime) -> Fraction:
    """Returns how much of the lines falls in that time, each spread evenly over its own."""
    accrued = Fraction(0)
    for line in fees:
        start = start_of(line)
        if time.start <= start and time.end == through:
            accrued += Fraction(line.amount)
        elif start < time.end:
            accrued += prorate(line.amount, time.end - max(start, time.start), through - start)
    return accrued


def _line(
    subscription: Subscription, old: Term, new: Term, amount: Decimal, span: Period
) -> list[Line]:
    if not amount:
        return []
    discounts = new.agreed.discounts_in_force or old.agreed.discounts_in_force
    phrase = Phrase("line.fee_discount")
    if terms := discounts_phrase(discounts, subscription.currency):
        phrase = Phrase("line.with_terms", {"line": phrase, "terms": terms})
    if amount > 0:
        phrase = phrase.within("line.taken_back")
    line = Line("fee_discount", phrase, 1 if amount > 0 else -1, amount, abs(amount), *span)
    line.term, line.item = new.id, DISCOUNT
    return [line]
