"""Which price each item has: the catalog's, an agreed one, or one that a move has carried."""

from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from tests.simulation.model.arithmetic import nearest
from tests.simulation.model.catalog import Price, fee
from tests.simulation.model.subscription import Phase


class Kept(NamedTuple):
    """What a subscription brought back from Stripe."""

    start: datetime
    # By item, those that were not ours.
    prices: dict
    discounts: tuple
    # As it stood when Stripe took over. What the contract has changed since goes first.
    phase: Phase


def counts_of(term):
    return {"base": 1, "seats": term.seats} | dict(term.addons)


def our_prices(model, subscription, instant, period_start):
    """By item, and the discounts on them."""
    term, phase = subscription.term_at(instant), subscription.phase_at(instant)
    listed = _list_prices(model, subscription, term, period_start)
    agreed, discounts = _agreed_prices(subscription, instant, period_start), _on_fees(phase)
    for kept in [kept for kept in subscription.kept if kept.start <= instant][-1:]:
        if _on_fees(kept.phase) == discounts:
            discounts = kept.discounts
        agreed |= {
            item: cents
            for item, cents in kept.prices.items()
            if kept.phase.fee_prices.get(item) == phase.fee_prices.get(item)
            and not _is_displaced(subscription, kept, item, instant, period_start)
        }
    return {item: agreed.get(item, price) for item, price in listed.items()}, discounts


def _is_displaced(subscription, kept, item, instant, period_start):
    plans = {subscription.term_at(kept.start).plan}
    plans |= {term.plan for term in subscription.terms if kept.start < term.start <= instant}
    is_agreed_since = any(
        each.meter is None and kept.start <= each.since <= period_start
        for each in subscription.agreements
    )
    return (item in ("base", "seats") and len(plans) > 1) or (item == "seats" and is_agreed_since)


def stripes_prices(model, subscription, instant):
    """By item. Stripe's own never change here, and a move adds those that were agreed with us."""
    term, first_catalog = subscription.term_at(instant), model.catalogs[0][1]
    prices = {name: first_catalog[name].seat_price for name, _ in term.addons}
    prices |= {"base": 0, "seats": first_catalog[term.plan].seat_price}
    if (moved := subscription.moved_to_stripe_at(instant)) is None:
        return prices
    ours, _ = our_prices(model, subscription, moved, moved)
    listed = _list_prices(model, subscription, subscription.term_at(moved), moved)
    agreed = _agreed_prices(subscription, moved, moved).keys() | {"base"}
    agreed |= {item for item in ours if ours[item] != listed[item]}
    if any(moved < each.start <= instant for each in subscription.terms):
        # Whoever changes the seats in Stripe chooses a listed price for them.
        agreed -= {"seats"}
    return prices | {
        item: ours[item] for item in agreed & ours.keys() if not isinstance(ours[item], Price)
    }


def keep_stripes_prices(
    model, subscription, asked_at, end, discounts, included_tax, has_other_items
):
    """For a move from Stripe at `end`. Our prices are those known when it was asked for."""
    last = end - datetime.resolution
    moved = subscription.moved_to_stripe_at(last)
    theirs, term = stripes_prices(model, subscription, last), subscription.term_at(last)
    counts = counts_of(term)
    theirs = {
        item: _net(cents, counts[item], discounts, included_tax) for item, cents in theirs.items()
    }
    phase = subscription.phase_at(moved or last)
    ours = _list_prices(model, subscription, term, asked_at) | _agreed_prices(
        subscription, last, end, phase
    )
    prices = {
        item: cents
        for item, cents in theirs.items()
        if cents is not None and cents * counts[item] != nearest(fee(ours[item], counts[item]))
    }
    if has_other_items:
        # One of them may be the base fee.
        prices.pop("base", None)
    subscription.kept.append(Kept(end, prices, discounts, phase))


def _net(cents, count, discounts, included_tax):
    """The price for each without tax. One that no decimal gives exactly is not carried."""
    left = gross = cents * count
    for discount in discounts:
        left -= nearest(left * discount.percent / 100)
    tax = nearest(Fraction(left * included_tax, 100 + included_tax))
    net = Fraction(gross - (tax and nearest(Fraction(gross * tax, left))), count)
    return net if (net * 10**10).denominator == 1 else None


def _list_prices(model, subscription, term, period_start):
    plans = {name: model.plan_for(subscription, name, period_start) for name, _ in term.addons}
    plans["seats"] = model.plan_for(subscription, term.plan, period_start)
    prices = {item: plan.seat_tiers or plan.seat_price for item, plan in plans.items()}
    return prices | {"base": plans["seats"].base_price}


def _agreed_prices(subscription, instant, period_start, phase=None):
    agreed = subscription.agreed(subscription.term_at(instant).plan, None, period_start)
    prices = {"seats": agreed[-1]["seat_price"]} if agreed else {}
    return prices | (phase or subscription.phase_at(instant)).fee_prices


def _on_fees(phase):
    return tuple(each._replace(on="fees") for each in phase.discounts if each.on != "usage")
