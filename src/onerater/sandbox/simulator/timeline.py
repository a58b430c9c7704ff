"""Simulated time: a clock with the work that is waiting for it, and billing calendars."""

import heapq
import itertools
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from dateutil.relativedelta import relativedelta

HOUR = 3600
DAY = 24 * HOUR
MICROSECOND = timedelta(microseconds=1)
MICROSECONDS_PER_SECOND = 1_000_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Interval = tuple[str, int]


class Timeline:
    """The account's clock, or a test clock. Jobs are never withdrawn: each checks it is due."""

    def __init__(self, microseconds: int, test_clock: str | None = None) -> None:
        self.microseconds = microseconds
        self.test_clock = test_clock
        self._jobs: list[tuple[int, int, Callable[..., object], tuple[object, ...]]] = []
        self._order = itertools.count()

    @property
    def now(self) -> int:
        return self.microseconds // MICROSECONDS_PER_SECOND

    def schedule(self, at: int, job: Callable[..., object], *arguments: object) -> None:
        heapq.heappush(self._jobs, (at, next(self._order), job, arguments))

    def step(self, until_microseconds: int) -> bool:
        """Run the jobs of the next busy second. With none left in reach, move on and say False."""
        reach = max(self.microseconds, until_microseconds)
        if not self._jobs or self._jobs[0][0] * MICROSECONDS_PER_SECOND > reach:
            self.microseconds = reach
            return False
        self.microseconds = max(self.microseconds, self._jobs[0][0] * MICROSECONDS_PER_SECOND)
        while self._jobs and self._jobs[0][0] <= self.now:
            _, _, job, arguments = heapq.heappop(self._jobs)
            job(*arguments)
        return True


def to_microseconds(time: datetime) -> int:
    if time.tzinfo is None:
        raise ValueError(f"{time} has no time zone; pass an aware datetime")
    return (time - EPOCH) // MICROSECOND


def boundary(anchor: int, interval: Interval, cycles: int) -> int:
    """Count from the anchor each time, so that 31 January leads to 28 February and 31 March."""
    unit, count = interval
    steps = count * cycles
    if unit in ("day", "week"):
        return anchor + steps * DAY * (7 if unit == "week" else 1)
    months = steps * (12 if unit == "year" else 1)
    return int((datetime.fromtimestamp(anchor, UTC) + relativedelta(months=months)).timestamp())


def usual_length(interval: Interval) -> int:
    unit, count = interval
    return count * DAY * {"day": 1, "week": 7, "month": 30, "year": 365}[unit]


def cycle_containing(anchor: int, interval: Interval, time: int) -> tuple[int, int]:
    cycles = (time - anchor) // usual_length(interval)
    while (start := boundary(anchor, interval, cycles)) > time:
        cycles -= 1
    while (end := boundary(anchor, interval, cycles + 1)) <= time:
        start, cycles = end, cycles + 1
    return start, end


def anchor_on_day(
    earliest: int, interval: Interval, day_of_month: int, month: int | None, **clock: int | None
) -> int | None:
    """Find the first time from `earliest` on that very day, skipping months that lack it."""
    start = datetime.fromtimestamp(earliest, UTC)
    unit, count = interval
    step = count * (12 if unit == "year" else 1)
    time = {name: getattr(start, name) if value is None else value for name, value in clock.items()}
    first = ((month or start.month) - start.month) % step
    for months in range(first, 9 * max(step, 12), step):
        day = start + relativedelta(months=months)
        try:
            anchor = datetime(day.year, day.month, day_of_month, **time, tzinfo=UTC)
        except ValueError:
            continue
        if anchor >= start:
            return int(anchor.timestamp())
    return None
