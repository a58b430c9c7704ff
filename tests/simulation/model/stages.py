"""What follows the price of a period's usage: its discount, and then its shortfall."""

from fractions import Fraction
from itertools import groupby, pairwise

from tests.simulation.model.arithmetic import NEVER, nearest, share
from tests.simulation.model.fees import DISCOUNT, within


def later_stages(model, subscription, usage, fees):
    """By period, for those in `usage`: each stage's cents."""
    stages, net = {}, {}
    fees = [*fees, *subscription.stripes_fees]
    for period, used in usage.items():
        off = _discounts(subscription, period, used, fees)
        discount = min(nearest(sum(off.values())), sum(used.by_meter.values()))
        net[period] = _by_span(used, off, discount)
        shortfall = _period_shortfall(subscription, period, sum(net[period].values()), fees)
        stages[period] = {"discount": -discount, "shortfall": shortfall}
    for phase, after in pairwise([*subscription.phases, None]):
        if phase.minimum and phase.minimum.per == "phase":
            span = phase.start, after.start if after else NEVER
            end = min(span[1], subscription.ends_at)
            for period in usage:
                if period.start < end <= period.end and phase.start < end:
                    shortfall = _phase_shortfall(subscription, phase.minimum, span, net, fees)
                    stages[period]["shortfall"] += shortfall
    return stages


def _paid_for(subscription, span):
    """If an end cuts it short, all fees that are not given back count for it."""
    return span[0], NEVER if span[1] == subscription.ends_at else span[1]


def _discounts(subscription, period, used, fees):
    """By the span of each phase. They apply in the order written, each to what is left."""
    off, spared = {}, _spared_by_fees(subscription, period, fees)
    for discounts, neighbours in groupby(subscription.phases_during(period), _on_usage):
        spans = [span for _, span in neighbours]
        time = spans[0][0], spans[-1][1]
        left = {span: used.accrued[span] for span in spans}
        for discount in discounts:
            amount = discount.cents * share(time, period.whole)
            amount *= spared if discount.on == "all" else 1
            kept = 1 - discount.percent / 100 if sum(left.values()) > 0 else 1
            # An amount is prorated by time.
            left = {span: left[span] * kept - amount * share(span, time) for span in spans}
        off |= {span: used.accrued[span] - left[span] for span in spans}
    return off


def _spared_by_fees(subscription, period, fees):
    """The share of the period's amounts on all that its fees have left."""
    allowed = sum(
        discount.cents * share(span, period.whole)
        for phase, span in subscription.phases_during(period)
        for discount in phase.discounts
        if discount.on == "all"
    )
    if not allowed:
        return 0
    off = -within(_paid_for(subscription, period[:2]), [f for f in fees if f.item == DISCOUNT])
    charged = [fee for fee in fees if fee.item != DISCOUNT]
    taken = off - nearest(_off_by_other_discounts(subscription, period, charged))
    return max(0, 1 - max(0, taken) / allowed)


def _off_by_other_discounts(subscription, period, charged):
    def on_fees(change):
        since, _, phase = change
        is_paused = subscription.is_paused_at(since)
        return [each for each in phase.discounts if each.on != "usage" and not is_paused]

    runs = groupby(subscription.changes_during(period), on_fees)
    starts, off = [(next(changes)[0], discounts) for discounts, changes in runs], 0
    # An end that gives no fees back leaves their discount whole.
    is_whole = period.end == subscription.ends_at and not subscription.credits_unused_seats
    end = period.whole[1] if is_whole and period.stretch.rater == "us" else period.end
    for (since, discounts), (until, _) in pairwise([*starts, (end, ())]):
        left = max(0, within(_paid_for(subscription, (since, min(until, period.end))), charged))
        for discount in discounts:
            amount = discount.cents * share((since, until), period.whole)
            taken = min(left, amount + left * discount.percent / 100)
            left -= taken
            off += 0 if discount.cents and discount.on == "all" else taken
    return off


def _on_usage(phase_and_span):
    return [discount for discount in phase_and_span[0].discounts if discount.on != "fees"]


def _by_span(used, off, discount):
    """What an amount cannot take off its own phase comes off the others in proportion."""
    left = {span: max(0, billed - off[span]) for span, billed in used.accrued.items()}
    net, total = sum(used.by_meter.values()) - discount, sum(left.values())
    return {span: total and Fraction(net * cents, total) for span, cents in left.items()}


def _period_shortfall(subscription, period, net, fees):
    """If a minimum counts fees, all count but those from a time whose minimum does not."""
    least, counted, kinds = 0, 0, set()
    for phase, span in subscription.phases_during(period):
        minimum = phase.minimum if phase.minimum and phase.minimum.per == "period" else None
        if not minimum or minimum.counts == "all":
            counted += within(_paid_for(subscription, span), fees)
        if minimum:
            kinds.add(minimum.counts)
            paused = [(max(a, span[0]), min(b, span[1])) for a, b in subscription.pauses]
            time = share(span, period.whole) - sum(share(each, period.whole) for each in paused)
            least += minimum.cents * time
    return max(0, nearest(least) - nearest(net) - nearest(counted) * ("all" in kinds))


def _phase_shortfall(subscription, minimum, span, net, fees):
    least = minimum.cents * sum(share(period[:2], span) for period in net)
    spent = sum(
        cents for spans in net.values() for part, cents in spans.items() if share(part, span)
    )
    ran = span[0], min(span[1], subscription.ends_at)
    counted = within(_paid_for(subscription, ran), fees) if minimum.counts == "all" else 0
    return max(
        0,
        nearest(least) - nearest(spent) - nearest(counted),
    )
