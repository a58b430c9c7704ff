"""What each customer owes, worked out from the rules alone. It uses only the standard library.

Money is in cents, or whatever is a currency's smallest unit. The model is told what people did,
and never sees an invoice or a measurement.
"""

import math
from calendar import monthrange
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from itertools import combinations, count, pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

AGGREGATIONS = {
    "envelopes": "sum",
    "calls": "count",
    "senders": "unique",
    "mailboxes": "peak",
    "domains": "latest",
    "gigabytes": "average",
    "faxes": "sum",
}
SELLER_ZONE = "Europe/Berlin"
NEVER = datetime.max.replace(tzinfo=UTC)


def nearest(amount):
    """Half a cent goes away from zero."""
    return (-1 if amount < 0 else 1) * math.floor(abs(amount) + Fraction(1, 2))


def seconds(start, end):
    return (end - start) // timedelta(seconds=1)


def day_of(instant, zone):
    return instant.astimezone(ZoneInfo(zone)).date()


def add_months(anchor, months, zone):
    local = anchor.astimezone(ZoneInfo(zone))
    year, month = divmod(local.year * 12 + local.month - 1 + months, 12)
    day = min(local.day, monthrange(year, month + 1)[1])
    return local.replace(year=year, month=month + 1, day=day).astimezone(UTC)


def cycle_around(anchor, months, zone, instant):
    elapsed = (instant.year - anchor.year) * 12 + instant.month - anchor.month
    for cycle in count(elapsed // months - 2):
        if instant < (end := add_months(anchor, (cycle + 1) * months, zone)):
            return add_months(anchor, cycle * months, zone), end
    raise AssertionError


class Price(NamedTuple):
    model: str
    included: int
    # Each is (up to, cents a unit, flat cents). A unit or package price has one.
    tiers: tuple
    size: int = 1

    def of(self, quantity):
        if (units := quantity - self.included) <= 0:
            return 0
        if self.model == "package":
            units = math.ceil(Fraction(units) / self.size)
        total, below = 0, 0
        for up_to, rate, flat in self.tiers:
            is_last = up_to is None or units <= up_to
            if self.model == "volume":
                total = units * rate + flat
            else:
                total += ((units if is_last else up_to) - below) * rate + flat
            if is_last:
                break
            below = up_to
        return total


class Plan(NamedTuple):
    months: int
    usage_months: int
    seat_price: int
    usage: dict
    currency: str
    # Whether a change to it prices the whole period, not only what is used from then on.
    reprices: bool


@dataclass
class Agreement:
    """It changes the named keys of one price, for periods that start in [since, until)."""

    plan: str
    # None for the seats.
    meter: str | None
    keys: dict
    since: datetime
    until: datetime = NEVER


class Event(NamedTuple):
    time: datetime
    id: str
    meter: str
    value: Fraction


class Stretch(NamedTuple):
    """From `start` until the next one, a single rater and a single calendar."""

    start: datetime
    rater: str
    anchor: datetime
    zone: str
    is_free: bool = False
    # A metered price of Stripe's stands for it.
    stripes_meter: str | None = None
    # A second product on Stripe's subscription, with meters of its own.
    second_plan: str | None = None
    # If later than `start`: a paused period ended while the resumption waited for its payment.
    usage_start: datetime | None = None


class Term(NamedTuple):
    start: datetime
    plan: str
    seats: int


class Period(NamedTuple):
    start: datetime
    end: datetime
    # As it would have been if nothing had cut it short.
    whole: tuple
    stretch: Stretch


class Key(NamedTuple):
    subscription: str
    item: str
    start: datetime | None = None
    end: datetime | None = None

    def __str__(self):
        times = (f"{time:%Y-%m-%d %H:%M:%S}" for time in self[2:] if time)
        return f"{self.subscription} {self.item} {' to '.join(times)}".strip()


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


@dataclass
class Subscription:
    name: str
    customer: str
    currency: str
    zone: str
    stretches: list
    terms: list
    ends_at: datetime = NEVER
    credits_unused_seats: bool = False
    events: dict = field(default_factory=dict)
    # In the order in which they were made.
    agreements: list = field(default_factory=list)
    # Each is (start, end): Stripe has it paused, or has moved its billing date.
    times_without_seats: list = field(default_factory=list)

    @property
    def purse(self):
        return self.customer, self.currency

    def agreed(self, plan, meter, start):
        return [
            agreement.keys
            for agreement in self.agreements
            if (agreement.plan, agreement.meter) == (plan, meter)
            and agreement.since <= start < agreement.until
        ]

    def term_at(self, instant):
        return [term for term in self.terms if term.start <= instant][-1]

    def stretch_at(self, instant):
        return [stretch for stretch in self.stretches if stretch.start <= instant][-1]

    def begin(self, stretch):
        self.stretches = [s for s in self.stretches if s.start < stretch.start] + [stretch]


class Model:
    def __init__(self, plans):
        self.catalogs = [(datetime.min.replace(tzinfo=UTC), plans)]
        self.subscriptions = {}
        # The seller's rate from each day on, and by customer the instants and rates of their own.
        self.tax_rates, self.own_tax_rates = {date.min: 19}, defaultdict(list)
        # One-off charges, less credit notes, by key.
        self.adjustments = Counter()
        # By customer and currency: money received outside Stripe, less refunds, and debts forgiven.
        self.cash, self.forgiven = Counter(), Counter()

    def plan(self, name, instant):
        return [plans for since, plans in self.catalogs if since <= instant][-1][name]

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
        owed = Counter(self.adjustments)
        for subscription in self.subscriptions.values():
            for period in self.periods(subscription, now, of_usage=False):
                if not period.stretch.is_free:
                    key = Key(subscription.name, f"seats by {period.stretch.rater}", period.start)
                    owed[key] += self._seats(subscription, period, now)
            for period in self.periods(subscription, now, of_usage=True):
                if period.end <= now and not period.stretch.is_free:
                    owed.update(self._usage(subscription, period))
        return owed

    def _seats(self, subscription, period, now):
        first = subscription.term_at(period.start)
        if period.stretch.rater == "stripe":
            if any(start <= period.start < end for start, end in subscription.times_without_seats):
                return 0
            # Stripe's prices never change here, and its prorations are its own affair.
            # Its periods are taken as given: a late move at a month's end can begin inside one.
            share = Fraction(seconds(period.start, period.whole[1]), seconds(*period.whole))
            return nearest(first.seats * self.catalogs[0][1][first.plan].seat_price * share)

        def rest(term, since):
            share = Fraction(seconds(since, period.whole[1]), seconds(*period.whole))
            return nearest(term.seats * self._seat_price(subscription, term.plan, period) * share)

        terms = [first, *(t for t in subscription.terms if period.start < t.start < period.end)]
        total = rest(first, period.start)
        for old, new in pairwise(terms):
            total += rest(new, new.start) - rest(old, new.start)
        if subscription.credits_unused_seats and period.end == subscription.ends_at <= now:
            total -= rest(terms[-1], period.end)
        return total

    def _usage(self, subscription, period):
        owed, events = {}, sorted(subscription.events.values())
        for meter, aggregation in AGGREGATIONS.items():
            own = [event for event in events if event.meter == meter]
            parts = self._prices_in_force(subscription, period, meter)
            ends = [*(since for since, _ in parts[1:]), period.end]
            total = used = 0
            for (_, price), end in zip(parts, ends, strict=True):
                before, used = used, quantity_of(aggregation, own, period._replace(end=end))
                total += max(0, price.of(used) - price.of(before)) if price else 0
            if meter != period.stretch.stripes_meter:
                owed[Key(subscription.name, meter, period.start, period.end)] = nearest(total)
        return owed

    def _prices_in_force(self, subscription, period, meter):
        """Each with the time from which it rules. None is a plan that does not price the meter."""
        second = period.stretch.second_plan
        if second and (price := self._price(subscription, second, meter, period)):
            return [(period.start, price)]
        first = subscription.term_at(period.start)
        terms = [first, *(t for t in subscription.terms if period.start < t.start < period.end)]
        parts = [(period.start, self._price(subscription, first.plan, meter, period))]
        for old, new in pairwise(terms):
            price = self._price(subscription, new.plan, meter, period)
            if old.plan == new.plan:
                continue
            if AGGREGATIONS[meter] != "latest" and not self.plan(new.plan, new.start).reprices:
                parts.append((new.start, price))
            elif price:
                parts = [(period.start, price)]
        return parts

    def _price(self, subscription, plan, meter, period):
        price = self.plan(plan, period.start).usage.get(meter)
        # A meter's first price reaches back into the period that is running.
        for since, plans in self.catalogs:
            if price is None and period.start < since < period.end:
                price = plans[plan].usage.get(meter)
        for agreed in (price and subscription.agreed(plan, meter, period.start)) or ():
            price = price._replace(**agreed)
        return price

    def _seat_price(self, subscription, plan, period):
        agreed = subscription.agreed(plan, None, period.start)
        return agreed[-1]["seat_price"] if agreed else self.plan(plan, period.start).seat_price
