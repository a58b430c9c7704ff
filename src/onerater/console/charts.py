"""Where the marks of a chart go, in percent of its width and height."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from math import ceil
from typing import NamedTuple

from dateutil.rrule import MONTHLY, rrule

from onerater.subscriptions.views import OwnershipView, SubscriptionView

_TIMELINE_AHEAD = timedelta(days=20)
_LABELS_MAX = 6


class Bar(NamedTuple):
    x: str
    middle: str
    width: str
    y: str
    height: str
    is_labelled: bool


class Bars(NamedTuple):
    top: Decimal
    bars: list[Bar]


class Segment(NamedTuple):
    # Its place among the values of its bar.
    series: int
    value: Decimal
    y: str
    height: str


class Stacks(NamedTuple):
    # The values of the rules, from the top down, each with its y. They are evenly spaced.
    rules: list[tuple[Decimal, str]]
    bars: list[tuple[Bar, list[Segment]]]


class Band(NamedTuple):
    ownership: OwnershipView
    x: str
    width: str


class Timeline(NamedTuple):
    start: datetime
    end: datetime
    bands: list[Band]

    def x(self, instant: datetime) -> str:
        return _share(instant - self.start, self.end - self.start)

    def width_from(self, instant: datetime) -> str:
        return _share(self.end - instant, self.end - self.start)

    def months(self) -> list[datetime]:
        """Picks a few firsts of the month, to label the axis with."""
        first = self.start.replace(hour=0, minute=0, second=0)
        firsts = list(rrule(MONTHLY, first, until=self.end, bymonthday=1))
        return firsts[:: len(firsts) // _LABELS_MAX + 1]


def bars(values: Sequence[Decimal], top: Decimal | None = None) -> Bars:
    """Lays out a bar chart. A negative value has no bar."""
    top = top or round_top(max(values, default=Decimal(0)))
    slot, every = Decimal(1) / max(len(values), 1), -(-len(values) // _LABELS_MAX)
    placed = []
    for index, value in enumerate(values):
        height = max(value, Decimal(0)) / top
        placed.append(
            Bar(
                x=_percent(slot * (index + Decimal("0.14"))),
                middle=_percent(slot * (index + Decimal("0.5"))),
                width=_percent(slot * Decimal("0.72")),
                y=_percent(1 - height),
                height=_percent(height),
                is_labelled=index % every == every // 2,
            )
        )
    return Bars(top, placed)


def stacks(columns: Sequence[Sequence[Decimal]]) -> Stacks:
    """Lays out stacked bars. Positive values rise from zero, and negative ones hang from it."""
    zero = Decimal(0)
    highest = max((sum((v for v in values if v > 0), zero) for values in columns), default=zero)
    lowest = min((sum((v for v in values if v < 0), zero) for values in columns), default=zero)
    step = round_top(max(highest, -lowest)) / 2
    # A small discount would otherwise leave a third of the chart empty.
    if 0 < -lowest < step / 2:
        step /= 2
    below = ceil(-lowest / step)
    above = max(ceil(highest / step), 0 if below else 2)
    top, span = above * step, (above + below) * step
    placed = []
    for bar, values in zip(bars([zero] * len(columns)).bars, columns, strict=True):
        segments, risen, fallen = [], zero, zero
        for series, value in enumerate(values):
            risen += max(value, zero)
            y = _percent((top - (risen if value > 0 else fallen)) / span)
            fallen += min(value, zero)
            if value:
                segments.append(Segment(series, value, y, _percent(abs(value) / span)))
        placed.append((bar, segments))
    rules = [(top - n * step, _percent(n * step / span)) for n in range(above + below + 1)]
    return Stacks(rules, placed)


def round_top(greatest: Decimal) -> Decimal:
    """Returns the first round number that is not below it, and whose half is round too."""
    if greatest <= 0:
        return Decimal(2)
    tops = (Decimal(step).scaleb(greatest.adjusted()) for step in (1, 2, 3, 4, 6, 8, 10))
    return next(top for top in tops if top >= greatest)


def timeline(subscription: SubscriptionView, now: datetime) -> Timeline:
    owned = [each for each in subscription.ownerships if each.ends_at != each.starts_at]
    start = min([subscription.started_at, *(each.starts_at for each in owned)])
    latest = max([now, subscription.billed_through, *(each.starts_at for each in owned)])
    end = max(subscription.ends_at or latest + _TIMELINE_AHEAD, start + timedelta(days=1))
    bands = [
        Band(
            each,
            _share(each.starts_at - start, end - start),
            _share(min(each.ends_at or end, end) - each.starts_at, end - start),
        )
        for each in owned
    ]
    return Timeline(start, end, bands)


def _share(part: timedelta, whole: timedelta) -> str:
    share = Decimal(part // part.resolution) / (whole // whole.resolution)
    return _percent(min(max(share, Decimal(0)), Decimal(1)))


def _percent(share: Decimal) -> str:
    return f"{share:.2%}"
