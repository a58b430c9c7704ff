"""A period's usage: its quantities, and their prices."""

from collections import Counter
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from tests.simulation.model.arithmetic import nearest, seconds
from tests.simulation.model.catalog import AGGREGATIONS
from tests.simulation.model.old_prices import as_kept


class Usage(NamedTuple):
    # Each rate is rounded by itself.
    by_meter: dict
    # The same cents, divided among the phases' spans as the exact cost accrued.
    accrued: dict


def usage_of(model, subscription, period):
    by_meter, exact, events = {}, Counter(), sorted(subscription.events.values())
    changes = subscription.changes_during(period)
    seats = max(term.seats for _, term, _ in changes)
    spans = [span for _, span in subscription.phases_during(period)]
    for meter, aggregation in AGGREGATIONS.items():
        if meter == period.stretch.stripes_meter:
            continue
        own = [event for event in events if event.meter == meter]
        prices = [_price_under(model, subscription, period, meter, *each[1:]) for each in changes]
        by_meter[meter] = 0
        for where in {(), *(where for price in prices if price for where, _ in price.rates)}:
            parts = _prices_in_force(model, meter, where, changes, prices)
            so_far = [
                _cost(aggregation, own, parts, where, period._replace(end=end), seats)
                if aggregation != "latest" or end == period.end
                else 0
                for _, end in spans
            ]
            by_meter[meter] += nearest(so_far[-1])
            # A volume price can fall as more is used. Nothing accrues while it does.
            rises = [max(0, after - before) for before, after in pairwise([0, *so_far])]
            for span, rise in zip(spans, rises, strict=True):
                exact[span] += rise and Fraction(so_far[-1] * rise, sum(rises))
    billed, cost = sum(by_meter.values()), exact.total()
    return Usage(by_meter, {span: cost and billed * exact[span] / cost for span in spans})


def _cost(aggregation, events, parts, where, period, seats):
    """A(q1) + B(q1 + q2) - B(q1), and no part below zero. Each price sorts events its own way."""
    total = 0
    for (since, price), (until, _) in pairwise([*parts, (period.end, None)]):
        if since < period.end and price and (rate := price.at_rate(where)):
            own = [event for event in events if price.rate_of(event) == where]
            before, after = (
                quantity_of(aggregation, own, period._replace(end=min(end, period.end)))
                for end in (since, until)
            )
            before = before if since > period.start else 0
            total += max(0, rate.of(after, seats) - rate.of(before, seats))
    return total


def quantity_of(aggregation, events, period):
    """`events` are one meter's, ordered by time and then id."""
    start, end = period.start, period.end
    values = [event.value for event in events if start <= event.time < end]
    if aggregation in ("sum", "count", "unique"):
        return {"sum": sum(values), "count": len(values), "unique": len(set(values))}[aggregation]
    levels = {start: 0} | {max(e.time, start): e.value for e in events if e.time < end}
    if aggregation == "peak":
        return max(levels.values())
    if aggregation == "latest":
        return levels[max(levels)]
    area = sum(levels[since] * seconds(since, until) for since, until in pairwise([*levels, end]))
    return Fraction(nearest(Fraction(area, seconds(*period.whole)) * 10**12), 10**12)


def _prices_in_force(model, meter, where, changes, prices):
    """Each with the time from which it rules. None is a plan that does not price the meter."""

    def for_the_rate(price):
        rate = price and price.at_rate(where)
        return rate and (rate._replace(rates=()), dict(price.rates).keys())

    start = changes[0][0]
    parts = [(start, prices[0])]
    for ((_, old, _), before), ((since, new, _), price) in pairwise(
        zip(changes, prices, strict=True)
    ):
        is_new_plan = old.plan != new.plan and meter != "faxes"
        if not is_new_plan and for_the_rate(price) == for_the_rate(before):
            continue
        reprices = is_new_plan and model.plan(new.plan, since).reprices
        if AGGREGATIONS[meter] != "latest" and not reprices:
            parts.append((since, price))
        elif price:
            parts = [(start, price)]
    return parts


def _price_under(model, subscription, period, meter, term, phase):
    plans = [period.stretch.second_plan, *dict(term.addons), term.plan]
    prices = (_price(model, subscription, plan, meter, period) for plan in plans if plan)
    price = next(filter(None, prices), None)
    return price and price._replace(**phase.usage.get(meter, {}))


def _price(model, subscription, plan, meter, period):
    price = model.plan_for(subscription, plan, period.start).usage.get(meter)
    # A meter's first price reaches back into the period that is running.
    for since, plans in model.catalogs:
        if price is None and period.start < since < period.end:
            price = as_kept(model, subscription, plan, period.start, plans[plan]).usage.get(meter)
    for agreed in (price and subscription.agreed(plan, meter, period.start)) or ():
        price = price._replace(**agreed)
    return price
