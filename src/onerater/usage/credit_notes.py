"""Setting corrections against what a person has credited, so that nothing is given back twice."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

from onerater.usage.measurements import Measured, MeasuredPeriods, Measurement, Strand

_ZERO = Decimal(0)


def offset_credit_notes(
    measurements: Iterable[Measurement],
    measured: MeasuredPeriods,
) -> None:
    """Sets `already_credited` on a rating's corrections, given what was measured before it."""
    credited = {
        key for key, strands in measured.items() if any(m.credit_left > 0 for m in strands.values())
    }
    by_period = defaultdict(list)
    for each in measurements if credited else ():
        if (key := (each.subscription, each.period_start)) in credited:
            by_period[key].append(each)
    for key, fresh in by_period.items():
        before = measured[key]
        strands = (*before, *(each.strand for each in fresh))
        if any(s.stage != "usage" for s in strands) or any(m.set_off for m in before.values()):
            _offset_in_a_pool(fresh, before)
        else:
            for each in fresh:
                each.already_credited = _own_credit(each, before)


def _offset_in_a_pool(fresh: Sequence[Measurement], before: Mapping[Strand, Measured]) -> None:
    """Offsets each line's own credit, and then any of the period's, against what is given back.

    A line's own credit is used only so far that the bill stays within the new usage on it.
    Otherwise less usage, which also means less discount, could cost the customer more.
    """
    left = max(sum((each.credit_left for each in before.values()), _ZERO), _ZERO)
    net = sum((each.amount for each in fresh), _ZERO)
    new_usage = sum((m.amount for m in fresh if m.stage == "usage" and m.amount > 0), _ZERO)
    giving = [each for each in fresh if each.amount < 0 and each.stage != "prepaid"]
    for each in giving:
        each.already_credited = max(min(_own_credit(each, before), left, new_usage - net), _ZERO)
        left, net = left - each.already_credited, net + each.already_credited
    for each in giving:
        more = max(min(-each.amount - each.already_credited, left, -net), _ZERO)
        each.already_credited += more
        left, net = left - more, net + more


def _own_credit(measurement: Measurement, before: Mapping[Strand, Measured]) -> Decimal:
    earlier = before.get(measurement.strand)
    return max(min(-measurement.amount, earlier.credit_left), _ZERO) if earlier else _ZERO
