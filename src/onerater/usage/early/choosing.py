"""Which of a running period's usage can be invoiced before its end.

An early invoice only charges, and only what further use cannot make cheaper. All else is left to
the period's end, which bills the price of the whole less what was measured.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal

from onerater.catalog.aggregations import AGGREGATIONS, Aggregation
from onerater.usage.measurements import MeasuredPeriods, Measurement, PeriodKey
from onerater.usage.periods import UsagePeriod
from onerater.usage.pricing import Stretch


def is_safe_to_bill_early(
    aggregation: Aggregation,
    added: Measurement,
    stretches: Sequence[Stretch],
    totals: Sequence[Decimal],
) -> bool:
    """Tells whether a strand has grown, to a price that it cannot fall below by growing on."""
    if added.quantity <= 0 or added.amount < 0 or not AGGREGATIONS[aggregation].has_running_total:
        return False
    price = stretches[-1].price
    return price is None or not price.may_fall_after(totals[-1])


def without_idle_periods(
    measurements: Iterable[Measurement], running: Sequence[UsagePeriod]
) -> list[Measurement]:
    """Leaves out the running periods whose usage costs nothing more, or less after discounts."""
    own: dict[PeriodKey, list[Measurement]] = defaultdict(list)
    for m in (measurements := list(measurements)):
        own[m.subscription, m.period_start].append(m)
    idle = {
        key
        for key in ((period.subscription, period.start) for period in running)
        if not any(m.meter and m.amount for m in own[key]) or sum(m.amount for m in own[key]) < 0
    }
    return [m for m in measurements if (m.subscription, m.period_start) not in idle]


def mark_timing(
    measurements: Iterable[Measurement],
    running: Sequence[UsagePeriod],
    before: MeasuredPeriods,
) -> None:
    """Marks those of running periods as early, and the first after those as the rest."""
    early = {(period.subscription, period.start): period for period in running}
    for m in measurements:
        if period := early.get(key := (m.subscription, m.period_start)):
            m.timing, m.period_end, m.full_seconds = "early", period.end, period.full_seconds
        elif m.part > 1 and before[key][m.strand].is_all_early:
            m.timing = "rest"
