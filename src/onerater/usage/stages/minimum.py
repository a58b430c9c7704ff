"""The minimum stage: what a period, and each phase that ends in it, committed to and spent."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from onerater.rating.minimums import Commitment
from onerater.rating.money import prorate
from onerater.rating.periods import Period
from onerater.subscriptions.model import Subscription
from onerater.usage.periods import UsagePeriod
from onerater.usage.stages.fees import Fee
from onerater.usage.stages.period import StagedPeriod

_NONE = Fraction(0)
_ZERO = Decimal(0)


class PhaseMinimum(NamedTuple):
    """A minimum per phase, cut to the time in which usage is billed."""

    start: datetime
    end: datetime
    amount: Fraction
    counts_fees: bool

    def overlaps(self, period: UsagePeriod) -> bool:
        return period.start < self.end and self.start < period.end

    def ends_in(self, period: UsagePeriod) -> bool:
        return period.start < self.end <= period.end


class ClosedPeriod(NamedTuple):
    period: UsagePeriod
    # Its usage after discounts, as stored.
    spent: Decimal


def phase_minimums(subscription: Subscription, breaks: Sequence[Period]) -> list[PhaseMinimum]:
    """Returns them prorated for a trial, a break, an end, and time before usage was billed here."""
    s, found = subscription, []
    free, last_began = list(breaks), breaks[-1].end if breaks else s.usage_from
    if s.trial_end and s.trial_end > last_began:
        free.append(Period(last_began, s.trial_end))
    agreed = {p.minimum: None for p in s.phases if p.minimum and p.minimum.per == "phase"}
    for minimum in agreed:
        assert minimum.start and minimum.end, "a minimum per phase has its own time"
        start, end = max(minimum.start, s.usage_from), min(minimum.end, s.ends_at or minimum.end)
        if billed := _without(Period(start, end), free):
            covered = sum((each.end - each.start for each in billed), timedelta(0))
            amount = prorate(minimum.amount, covered, minimum.end - minimum.start)
            start, end = billed[0].start, billed[-1].end
            found.append(PhaseMinimum(start, end, amount, minimum.counts == "all"))
    return found


def _without(whole: Period, holes: Sequence[Period]) -> list[Period]:
    """Returns what is left of `whole`. The holes are in order, and do not overlap."""
    starts = [whole.start, *(max(hole.end, whole.start) for hole in holes)]
    ends = [*(min(hole.start, whole.end) for hole in holes), whole.end]
    return [Period(start, end) for start, end in zip(starts, ends, strict=True) if start < end]


def period_commitment(staged: StagedPeriod, fees: Sequence[Fee]) -> Iterator[Commitment]:
    """Yields the period's own minimum, if it has one. Each phase adds its share of the time."""
    minimum, counts_fees, without_fees = _NONE, False, []
    for span in staged.spans:
        if (agreed := span.phase.minimum) and agreed.per == "period":
            minimum += Fraction(agreed.amount) * staged.share_of(span.start, span.end)
            if agreed.counts == "all":
                counts_fees = True
            else:
                without_fees.append(span)
    if minimum:
        start, end, paid = staged.period.start, staged.period.end, None
        if counts_fees:
            left_out = sum(staged.fees_in(fees, span.start, span.end) for span in without_fees)
            paid = staged.rounded(staged.fees_in(fees, start, end) - left_out)
        usage = staged.total("usage", "discount")
        s = staged.subscription
        rest = s.rest_of_period_minimum if end == s.ends_at else None
        yield Commitment("period", start, end, staged.rounded(minimum), usage, paid, rest or _ZERO)


def phase_commitment(
    minimum: PhaseMinimum,
    last: StagedPeriod,
    staged: Mapping[datetime, StagedPeriod],
    closed: Sequence[ClosedPeriod],
    fees: Sequence[Fee],
) -> Commitment:
    """Adds up the phase as far as the period `last`. `staged` are this rating's, by their start."""
    start, end = minimum.start, min(minimum.end, last.period.end)
    usage = sum(
        (_spent_in(each, start, end) for each in staged.values() if minimum.overlaps(each.period)),
        _NONE,
    )
    for period, spent in closed:
        if minimum.overlaps(period) and period.start not in staged:
            usage += Fraction(spent)
    paid = last.rounded(last.fees_in(fees, start, end)) if minimum.counts_fees else None
    owed, s = last.rounded(minimum.amount), last.subscription
    rest = s.rest_of_phase_minimum if minimum.end == s.ends_at else None
    return Commitment("phase", start, minimum.end, owed, last.rounded(usage), paid, rest or _ZERO)


def _spent_in(staged: StagedPeriod, start: datetime, end: datetime) -> Fraction:
    """Returns the part of a period's usage, after discounts, that accrued in [start, end)."""
    weights = [max(cost, _NONE) for cost in staged.discounted]
    inside = [
        w
        for w, span in zip(weights, staged.spans, strict=True)
        if span.start < end and start < span.end
    ]
    if not any(inside):
        return _NONE
    return Fraction(staged.total("usage", "discount")) * sum(inside) / sum(weights)
