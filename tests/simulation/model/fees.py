"""A period's fees: the base fee, seats and add-ons, each prorated by itself, and their discount."""

from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from tests.simulation.model.arithmetic import nearest, share
from tests.simulation.model.catalog import fee
from tests.simulation.model.fee_prices import counts_of, our_prices, stripes_prices

DISCOUNT = "discount"


class Fee(NamedTuple):
    item: str
    start: datetime
    end: datetime
    cents: int


def stripes_seats(model, subscription, period):
    """With its base fee and the add-ons that the catalog knows."""
    if any(start <= period.start < end for start, end in subscription.times_without_seats):
        return 0
    # Stripe's coupons and prorations are its own affair.
    # Its periods are taken as given: a late move at a month's end can begin inside one.
    prices, rest = stripes_prices(model, subscription, period.start), _rest(period, period.start)
    counts = counts_of(subscription.term_at(period.start))
    return sum(nearest(prices[item] * count * rest) for item, count in counts.items())


def fees_of(model, subscription, period, now):
    """At each change, the rest of the period is given back at the old terms and charged anew."""
    if subscription.fees_in_arrears and now < period.end:
        return []
    # A change is billed on the next invoice.
    billed_until = now
    if now < subscription.ends_at:
        billed_until = model.period_at(subscription, now, of_usage=True).start
    changes = [
        (since, *_for_whole_period(model, subscription, period, since))
        for since, _, _ in subscription.changes_during(period)
        if since <= max(billed_until, period.start)
    ]
    is_credited = subscription.credits_unused_seats and period.end == subscription.ends_at <= now
    # Fees in arrears are never charged for the time that would then be credited.
    end = period.end if is_credited and subscription.fees_in_arrears else period.whole[1]
    changes += [(period.end, {}, ())] * (is_credited and period.end < end)
    fees, discounts, old, stretches = [], [], {}, []
    for since, new, terms in changes:
        lines = [
            Fee(item, since, end, sign * nearest(cents * share((since, end), period.whole)))
            for sign, items in ((-1, old), (1, new))
            for item, cents in items.items()
            if old.get(item) != new.get(item)
        ]
        fees, old = fees + lines, new
        if not stretches or stretches[-1][1] != terms:
            stretches.append((since, terms))
        more = _discount(period, end, stretches, fees) + _total(discounts)
        if since == period.end:
            # An end takes back no more of the discount than it gives back of the fees.
            more = max(more, _total(lines))
        discounts.append(Fee(DISCOUNT, since, end, -more))
    return fees + discounts


def within(span, fees):
    """Each fee is spread evenly over its own time."""
    return sum(cents * share(span, (start, end)) for *_, start, end, cents in fees if start < end)


def _total(fees):
    return sum(each.cents for each in fees)


def _rest(period, since):
    return share((since, period.whole[1]), period.whole)


def _for_whole_period(model, subscription, period, instant):
    """Each item's cost, and the discounts, on the terms of that instant."""
    if subscription.is_paused_at(instant):
        return {}, ()
    prices, discounts = our_prices(model, subscription, instant, period.start)
    counts = counts_of(subscription.term_at(instant))
    return {item: fee(prices[item], count) for item, count in counts.items()}, discounts


def _discount(period, end, stretches, fees):
    """In each stretch they apply in the order written, each to what is left."""
    off = 0
    for (since, discounts), (until, _) in pairwise([*stretches, (end, ())]):
        left = accrued = max(0, within((since, until), fees))
        for discount in discounts:
            amount = discount.cents * share((since, until), period.whole)
            left -= min(left, amount + left * discount.percent / 100)
        off += accrued - left
    return min(nearest(off), _total(fees))
