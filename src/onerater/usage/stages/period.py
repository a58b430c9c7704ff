"""A period as it passes from stage to stage.

Each stage is cumulative, as rating is: what is owed on all now known, less what was measured.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import msgspec

from onerater.rating.periods import FOR_EVER, Period
from onerater.subscriptions.calendar import INSTANT
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.phases import Phase
from onerater.usage.differences import rounded_for, stage_measurement
from onerater.usage.measurements import Measured, Measurement, Stage, Strand
from onerater.usage.periods import UsagePeriod
from onerater.usage.pricing import Stretch, cost_of, joined
from onerater.usage.stages.fees import Fee, falling_in

_ZERO = Decimal(0)
_NONE, _WHOLE = Fraction(0), Fraction(1)


class Span(NamedTuple):
    """The time in a period that one phase covers, or that comes before the first."""

    start: datetime
    end: datetime
    phase: Phase


@dataclass(slots=True)
class StagedPeriod:
    """A period whose usage is all priced."""

    subscription: Subscription
    period: UsagePeriod
    # What was stored before this rating.
    before: Mapping[Strand, Measured]
    # The times without billing between one of Stripe's subscriptions and its successor.
    breaks: Sequence[Period]
    # For each meter and rate, its stretches and the running total at the end of each.
    priced: list[tuple[list[Stretch], list[Decimal]]] = field(default_factory=list)
    # What this rating adds, in the order of the invoice.
    measurements: list[Measurement] = field(default_factory=list)
    spans: list[Span] = field(init=False)
    # For each span, what its usage costs after discounts. The discount stage sets it.
    discounted: Sequence[Fraction] = ()

    def __post_init__(self) -> None:
        # An amount off is that of the whole period, however early its usage is billed.
        start, end = self.period.start, self.period.runs_until or self.period.end
        phases = self.subscription.phases_during(start, end)
        if not phases or phases[0].start > start:
            phases.insert(0, Phase(start))
        cuts = [start, *(phase.start for phase in phases[1:]), end]
        self.spans = list(map(Span, cuts, cuts[1:], phases))

    def total(self, *stages: Stage) -> Decimal:
        """Sums what these stages come to for the whole period, this rating included."""
        amounts = [each.amount for strand, each in self.before.items() if strand.stage in stages]
        amounts += [each.amount for each in self.measurements if each.stage in stages]
        return sum(amounts, _ZERO)

    def share_of(self, start: datetime, end: datetime) -> Fraction:
        """Returns how much of a whole period's length this time is."""
        length, whole = (end - start) // INSTANT, int(self.period.full_seconds.scaleb(6))
        return _WHOLE if length == whole else Fraction(length, whole)

    def fees_in(self, fees: Iterable[Fee], start: datetime, end: datetime) -> Fraction:
        """Sums the fees for this time. Where an end cuts the period short, it has all the rest."""
        is_an_end = end == self.subscription.ends_at
        for each in self.breaks:
            # Fees count only on their own side of a break.
            if each.end <= start:
                fees = [fee for fee in fees if fee.start >= each.end]
            elif each.start == end:
                fees, is_an_end = [fee for fee in fees if fee.start < each.end], True
        if is_an_end and self.share_of(self.period.start, end) < 1:
            end = FOR_EVER
        return falling_in(fees, start, end)

    def costs(self) -> list[Fraction]:
        """Divides what the usage is billed at among the spans, as its cost accrued."""
        billed = Fraction(self.total("usage"))
        if len(self.spans) == 1:
            return [billed]
        by_meter = (self._accrued(*each) for each in self.priced)
        accrued = [sum(parts, _NONE) for parts in zip(*by_meter, strict=True)]
        if not (cost := sum(accrued)):
            return [*(_NONE for _ in self.spans[1:]), billed]
        return [billed * part / cost for part in accrued]

    def rounded(self, amount: Decimal | Fraction) -> Decimal:
        return rounded_for(self.subscription, amount)

    def measure(self, stage: Stage, owed: Decimal, basis: object, now: datetime) -> None:
        """Measures how `owed` differs from the stage so far. `basis` is kept, to explain it."""
        s, strand = self.subscription, Strand(stage, "")
        earlier = self.before.get(strand)
        # Parts rated before a move to Stripe may be finer than Stripe's step.
        if amount := self.rounded(owed - earlier.amount) if earlier else owed:
            measurement = stage_measurement(s, self.period, strand, earlier, amount, now)
            measurement.contract, measurement.basis = s.contract, msgspec.to_builtins(basis)
            self.measurements.append(measurement)

    def _accrued(self, stretches: list[Stretch], totals: list[Decimal]) -> list[Fraction]:
        """Divides one meter's cost among the spans, by how much it rose in each.

        A volume price can fall as more is used. That lowers every span's part, and none below zero.
        """
        so_far = [_NONE]
        for span in self.spans:
            ended = sum(stretch.until <= span.end for stretch in stretches)
            so_far.append(Fraction(cost_of(*joined(stretches[:ended], totals[:ended]))))
        rises = [max(after - before, _NONE) for before, after in pairwise(so_far)]
        return [rise and so_far[-1] * rise / sum(rises) for rise in rises]
