"""What has been agreed for one subscription, and what it has used."""

from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from tests.simulation.model.arithmetic import NEVER
from tests.simulation.model.catalog import Allowance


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
    # Pairs of a key and its value.
    properties: tuple = ()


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
    # Pairs of an add-on and how many are held. None leaves them as they are.
    addons: tuple | None = None


class Discount(NamedTuple):
    on: str
    percent: Fraction = Fraction(0)
    cents: int = 0


class Minimum(NamedTuple):
    cents: int
    per: str
    counts: str


class Phase(NamedTuple):
    """A contract's terms from `start` until the next, with all that it inherits."""

    start: datetime
    # By item: "base", "seats" or an add-on.
    fee_prices: dict
    # By meter, the keys that are laid over its price.
    usage: dict
    # Whichever of the plan, seats and add-ons it names itself.
    sets: dict
    discounts: tuple = ()
    minimum: Minimum | None = None
    prepaid: Allowance | None = None


NO_PHASE = Phase(None, {}, {}, {})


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
    phases: list = field(default_factory=list)
    # Each is (start, end).
    pauses: tuple = ()
    fees_in_arrears: bool = False
    # Those of earlier catalogs that it was kept on.
    old_prices: list = field(default_factory=list)
    # One for each move from Stripe.
    kept: list = field(default_factory=list)
    # What Stripe's finalised invoices say of its fees and coupons.
    stripes_fees: list = field(default_factory=list)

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
        """Each key has the value that was set last, by hand or by a phase, which wins a tie."""
        settings = [(term.start, term._asdict()) for term in self.terms[1:]]
        settings += [(self._takes_effect(phase.start), phase.sets) for phase in self.phases]
        term = self.terms[0]._replace(addons=self.terms[0].addons or ())
        for start, keys in sorted(settings, key=lambda setting: setting[0]):
            if start <= instant:
                term = term._replace(**{key: v for key, v in keys.items() if v is not None})
        return term

    def _takes_effect(self, start):
        """What a phase does to fees while Stripe bills them waits until they are ours again."""
        before = [stretch for stretch in self.stretches if stretch.start < start]
        if not before or before[-1].rater == "us":
            return start
        return min(
            (s.start for s in self.stretches if s.start >= start and s.rater == "us"), default=NEVER
        )

    def moved_to_stripe_at(self, instant):
        """Since when Stripe's subscription at that instant has run, if a move made it."""
        moved = None
        for before, stretch in pairwise(s for s in self.stretches if s.start <= instant):
            if stretch.rater == "stripe" and before.rater == "us":
                moved = stretch.start
            elif stretch.rater == "us" or stretch.is_free:
                moved = None
        return moved

    def is_paused_at(self, instant):
        return any(start <= instant < end for start, end in self.pauses)

    def phase_at(self, instant):
        return [NO_PHASE, *(phase for phase in self.phases if phase.start <= instant)][-1]

    def phases_during(self, period):
        """Each with the span that it has of the period."""
        cuts = [phase.start for phase in self.phases if period.start < phase.start < period.end]
        spans = pairwise([period.start, *cuts, period.end])
        return [(self.phase_at(span[0]), span) for span in spans]

    def changes_during(self, period):
        """Each is (since when, terms, phase). The first is from the period's start."""
        starts = {each.start for each in (*self.terms, *self.phases)}
        starts |= {edge for pause in self.pauses for edge in pause}
        cuts = sorted(start for start in starts if period.start < start < period.end)
        return [(at, self.term_at(at), self.phase_at(at)) for at in (period.start, *cuts)]

    def stretch_at(self, instant):
        return [stretch for stretch in self.stretches if stretch.start <= instant][-1]

    def begin(self, stretch):
        self.stretches = [s for s in self.stretches if s.start < stretch.start] + [stretch]
