"""The whole company: its catalogs, tax rates and calendars, and what each customer owes."""

from collections import Counter, defaultdict
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from itertools import combinations

from tests.simulation.model.arithmetic import NEVER, SELLER_ZONE, cycle_around, day_of
from tests.simulation.model.fees import fees_of, stripes_seats
from tests.simulation.model.old_prices import as_kept
from tests.simulation.model.stages import later_stages
from tests.simulation.model.subscription import Key, Period
from tests.simulation.model.usage import usage_of


class Model:
    def __init__(self, plans):
        self.catalogs = [(datetime.min.replace(tzinfo=UTC), plans)]
        self.subscriptions = {}
        # The seller's rate from each day on, and by customer the instants and rates of their own.
        self.tax_rates, self.own_tax_rates = {date.min: 19}, defaultdict(list)
        # One-off charges, less credit notes, by key.
        self.adjustments = Counter()
        # By id: the grants that people made, what each cost, and those that they withdrew.
        self.grants, self.grant_prices, self.withdrawn = {}, {}, set()
        # By customer and currency: money received outside Stripe, less refunds, and debts forgiven.
        self.cash, self.forgiven = Counter(), Counter()

    def plan(self, name, instant):
        return [plans for since, plans in self.catalogs if since <= instant][-1][name]

    def plan_for(self, subscription, name, period_start):
        return as_kept(self, subscription, name, period_start, self.plan(name, period_start))

    def tax_rate(self, subscription, period_end, issued_at):
        """A period that has ended is taxed as its last day began, anything else as at issue."""
        day = day_of(issued_at, SELLER_ZONE)
        changes = self.own_tax_rates[subscription.customer]
        own = [(at, rate) for at, rate in changes if at < issued_at]
        if period_end and period_end <= issued_at:
            day = day_of(period_end - timedelta(microseconds=1), subscription.zone)
            own = [(at, rate) for at, rate in own if day_of(at, SELLER_ZONE) < day]
        if own and own[-1][1] is not None:
            return own[-1][1]
        return self.tax_rates[max(since for since in self.tax_rates if since <= day)]

    def periods(self, subscription, until, *, of_usage):
        """Those that have begun by `until`."""
        if of_usage:
            stretches = [
                s._replace(start=max(s.start, s.usage_start or s.start))
                for s in subscription.stretches
            ]
            subscription = replace(subscription, stretches=stretches)
        start = subscription.stretches[0].start
        while start <= until and start < subscription.ends_at:
            stretch = subscription.stretch_at(start)
            cut = min((s.start for s in subscription.stretches if s.start > start), default=NEVER)
            plan = self.plan(subscription.term_at(start).plan, start)
            months = plan.usage_months if of_usage else plan.months
            whole = (start, cut)
            if not stretch.is_free:
                whole = cycle_around(stretch.anchor, months, stretch.zone, start)
            end = min(whole[1], cut, subscription.ends_at)
            yield Period(start, end, whole, stretch)
            start = end

    def period_at(self, subscription, instant, *, of_usage):
        """The last one, if the subscription has ended."""
        return list(self.periods(subscription, instant, of_usage=of_usage))[-1]

    def periods_charged_by_both(self, subscription, now):
        """Stripe charges to a period's planned end, even if it is cut short and ours begin."""
        paid = [p for p in self.periods(subscription, now, of_usage=False) if not p.stretch.is_free]
        return [
            (earlier, later)
            for earlier, later in combinations(paid, 2)
            if (earlier.stretch.rater, later.stretch.rater) == ("stripe", "us")
            and later.start < earlier.whole[1]
        ]

    def next_boundaries(self, now):
        running = [s for s in self.subscriptions.values() if now < s.ends_at]
        return [self.period_at(s, now, of_usage=True).end for s in running]

    def owed(self, now):
        """Before prepaid credit, which depends on the order of billing: see `prepaid`."""
        owed = Counter(self.adjustments)
        for subscription in self.subscriptions.values():
            owed.update(self._owed_by(subscription, now))
        return owed

    def _owed_by(self, subscription, now):
        name, owed, fees, usage = subscription.name, Counter(), [], {}
        for period in self.periods(subscription, now, of_usage=False):
            if period.stretch.is_free:
                continue
            if period.stretch.rater == "stripe":
                key = Key(name, "seats by stripe", period.start)
                owed[key] += stripes_seats(self, subscription, period)
                continue
            for line in fees_of(self, subscription, period, now):
                owed[Key(name, f"{line.item} by us", period.start)] += line.cents
                fees.append(line)
        for period in self.periods(subscription, now, of_usage=True):
            if period.end <= now and not period.stretch.is_free:
                usage[period] = usage_of(self, subscription, period)
        stages = later_stages(self, subscription, usage, fees)
        for period, used in usage.items():
            for item, cents in (used.by_meter | stages[period]).items():
                owed[Key(name, item, period.start, period.end)] = cents
        return owed
