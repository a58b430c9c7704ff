"""The events behind one rate's line. The lines of an invoice share each pass over the events."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from functools import cache, partial

from onerater.audit.checks.history import History
from onerater.audit.checks.usage_prices import Leg, at_rate, recorded_legs
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.explain.measured import Measured
from onerater.usage.store.events.behind_a_line import Day, EventCounts, count_events_by_group
from onerater.usage.store.events.groups import by_rate_in_turn, read_groups
from onerater.usage.store.events.quantities import Window

_ZERO = Decimal(0)

# From each instant on, the keys of the rates in force.
Turns = tuple[tuple[datetime, tuple[str, ...]], ...]


def legs_of(book: PriceBook, history: History | None, measurement: Measured) -> list[Leg]:
    """Returns the prices that the measurement names, with all their rates."""
    if history is None:
        return []
    own = [measurement._asdict()]
    shares = measurement.shares or own
    return recorded_legs(book, history, measurement.meter, measurement.period_start, shares)


def turns_of(measurement: Measured, legs: Sequence[Leg]) -> Turns | None:
    """Returns the rates among which its events were divided, or None if there were none."""
    turns = tuple(
        (leg.starts_at, tuple(rate.key for rate in leg.price.rates) if leg.price else ())
        for leg in legs
    )
    if measurement.rate or any(keys for _, keys in turns):
        return turns or ((measurement.period_start, ()),)
    return None


class RateCounts:
    def __init__(self, connection: Connection) -> None:
        self._quantities = cache(partial(_quantities, connection))
        self._events = cache(partial(_events, connection))

    def along_legs(
        self, window: Window, rate: str, legs: Sequence[Leg], turns: Turns
    ) -> tuple[list[Leg], list[Decimal]]:
        """Returns the legs at this rate, and its running total at the end of each."""
        own, totals = list[Leg](), []
        ends = [*(leg.starts_at for leg in legs[1:]), window.end]
        for leg, end, turn in zip(legs, ends, turns, strict=False):
            windows = window._replace(end=leg.starts_at), window._replace(end=end)
            *passed, reached = self._quantities(windows if own else windows[1:], (turn,))
            before = passed[0].get(rate, _ZERO) if passed else _ZERO
            own.append(at_rate(leg, rate)._replace(passed=before))
            totals.append(reached.get(rate, _ZERO))
        return own, totals

    def by_day(self, window: Window, rate: str, turns: Turns, days: Sequence[Day]) -> list[Decimal]:
        windows = tuple(
            window._replace(start=day.start, end=day.until, full_seconds=day.seconds)
            for day in days
        )
        return [groups.get(rate, _ZERO) for groups in self._quantities(windows, turns)]

    def events(
        self, window: Window, rate: str, turns: Turns, seen_before: int | None
    ) -> EventCounts:
        return self._events(window, turns, seen_before).get(rate, EventCounts(0, 0, 0, None))


def _quantities(
    connection: Connection, windows: tuple[Window, ...], turns: Turns
) -> list[dict[str, Decimal]]:
    return read_groups(connection, windows, by_rate_in_turn(turns))


def _events(
    connection: Connection, window: Window, turns: Turns, seen_before: int | None
) -> dict[str, EventCounts]:
    return count_events_by_group(connection, window, by_rate_in_turn(turns), seen_before)
