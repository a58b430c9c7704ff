"""Keeping a billing day across a move. Stripe counts days in UTC, and we in the customer's zone."""

from calendar import monthrange
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from onerater.rating.periods import period_at
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.fields import to_seconds, to_time
from onerater.stripe.subscriptions.sightings import SECOND
from onerater.subscriptions.calendar import INSTANT

# Long enough to contain a leap year.
_MONTHS_COMPARED = 48
_SUMMER_TIME = timedelta(hours=1)
_CLOCK_SKEW_MAX = timedelta(minutes=5)


class Cycle(NamedTuple):
    anchor: datetime
    months: int
    zone: str = "UTC"

    def dates_from(self, start: datetime) -> list[datetime]:
        """Returns `start`, and the renewals of the four years after it."""
        dates = [start]
        for _ in range(_MONTHS_COMPARED // self.months + 1):
            dates.append(period_at(*self, dates[-1] + _SUMMER_TIME).end)
        return dates


def first_drift(before: Cycle, after: Cycle, start: datetime) -> tuple[datetime, datetime] | None:
    """Returns the first renewal on which the two disagree, by more than summer time explains."""
    pairs = zip(before.dates_from(start), after.dates_from(start), strict=False)
    return next(((old, new) for old, new in pairs if abs(old - new) > _SUMMER_TIME), None)


def cycle_in_stripe(ours: Cycle, billed_through: datetime, now: datetime) -> Cycle:
    """Returns the cycle that keeps our billing day, if Stripe can take it now; else the nearest.

    Midnight on 1 March in Berlin is 28 February in UTC, and is kept as the month's last day.
    """
    start = _whole_second(billed_through)
    for anchor in _anchors_that_renew_at(start, ours.months):
        cycle = Cycle(anchor, ours.months)
        if first_drift(ours, cycle, start) is None and first_charge(cycle, start, now) is not None:
            return cycle
    return Cycle(start, ours.months)


def our_cycle(stripes: Cycle, months: int, zone: str, start: datetime) -> Cycle:
    """Returns the cycle from `start` that keeps Stripe's billing day, or else the nearest."""
    earlier = [start]
    for _ in range(_MONTHS_COMPARED // stripes.months):
        earlier.append(period_at(*stripes, earlier[-1] - INSTANT).start)
    for anchor in (min(stripes.anchor, start), *earlier):
        cycle = Cycle(anchor, months, zone)
        if period_at(*cycle, start).start == start and not first_drift(stripes, cycle, start):
            return cycle
    return Cycle(start, months, zone)


def first_charge(cycle: Cycle, billed_through: datetime, now: datetime) -> Json | None:
    """Returns the parameters that make Stripe charge from the end of what we billed, not before.

    None if no parameters would also give it the cycle's day.
    """
    start, day = _whole_second(billed_through), cycle.anchor.day
    if to_seconds(start) == to_seconds(now) and start.day == day:
        return {}
    if start <= now:
        renewal = period_at(*cycle, now).end
        backdated = {
            "backdate_start_date": to_seconds(start),
            "billing_cycle_anchor": to_seconds(renewal),
        }
        return backdated if renewal.day == day else None
    if start.day != day:
        # Stripe takes the day's next occurrence, so the one before must safely be past.
        if now < period_at(*cycle, start - SECOND).start + _CLOCK_SKEW_MAX:
            return None
        config = {"day_of_month": day, "month": start.month if cycle.months > 1 else None}
        config |= {"hour": start.hour, "minute": start.minute, "second": start.second}
        return {"billing_cycle_anchor_config": config, "proration_behavior": "none"}
    # An anchor may be at most one interval ahead; a trial is the only way to wait longer.
    is_near = start < period_at(now, cycle.months, "UTC", now).end - timedelta(hours=1)
    key = "billing_cycle_anchor" if is_near else "trial_end"
    return {key: to_seconds(start), "proration_behavior": "none"}


def _whole_second(instant: datetime) -> datetime:
    return to_time(to_seconds(instant - INSTANT + SECOND))


def _anchors_that_renew_at(start: datetime, months: int) -> Iterator[datetime]:
    """Yields the anchors whose cycles renew at `start`.

    A month's last day is also where a later day falls, anchored in a longer month.
    """
    yield start
    if start.day == monthrange(start.year, start.month)[1]:
        for back in range(months, _MONTHS_COMPARED + 1, months):
            year, month_index = divmod(start.year * 12 + start.month - 1 - back, 12)
            for day in range(start.day + 1, monthrange(year, month_index + 1)[1] + 1):
                yield start.replace(year, month_index + 1, day)
