"""Dividing a meter's period among its rates, each with its own quantity, tiers and allowance."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from onerater.catalog.aggregations import Aggregation
from onerater.core.db.pool import Connection
from onerater.rating.rates import NO_RATE
from onerater.subscriptions.model import Subscription
from onerater.usage.pricing import Stretch
from onerater.usage.store.events.groups import by_rate, read_groups
from onerater.usage.store.events.quantities import Counting, Window
from onerater.usage.store.rate_tallies import read_tallied_rates

_ZERO = Decimal(0)

# The keys of a price's rates.
_Keys = tuple[str, ...]
_Counts = dict[tuple[_Keys, Window], dict[str, Decimal]]


class RatedMeter(NamedTuple):
    """A meter's period that has rates, or was measured at some before."""

    window: Window
    stretches: list[Stretch]
    measured_rates: Collection[str]


class AtRate(NamedTuple):
    """A meter's period at one rate: each stretch at that rate's price, and the total at its end."""

    rate: str
    stretches: list[Stretch]
    totals: list[Decimal]


def has_rates(stretches: Sequence[Stretch]) -> bool:
    return any(stretch.price and stretch.price.rates for stretch in stretches)


def with_seats(
    stretches: list[Stretch], subscription: Subscription, window: Window
) -> list[Stretch]:
    """Adds each allowance per seat to `included`, for the most seats in the period."""
    if not any(stretch.price and stretch.price.included_per_seat for stretch in stretches):
        return stretches
    seats = max(term.seats for term in subscription.terms_during(window.start, window.end))
    return [
        stretch._replace(price=stretch.price.for_seats(seats), seats=seats)
        if stretch.price and stretch.price.included_per_seat
        else stretch
        for stretch in stretches
    ]


def count_by_rate(
    connection: Connection, meters: Sequence[RatedMeter], counting: Counting
) -> Iterator[list[AtRate]]:
    """Yields each meter's rates that have usage or had some, with a query for each set of rates."""
    wanted: dict[tuple[Aggregation, _Keys], dict[Window, None]] = defaultdict(dict)
    for meter in meters:
        for keys, window in windows_to_count(meter):
            wanted[window.aggregation, keys][window] = None
    counts: _Counts = {}
    for (_, keys), windows in wanted.items():
        if counting.reads_tallies:
            quantities = read_tallied_rates(connection, list(windows), keys)
        else:
            quantities = read_groups(connection, list(windows), by_rate(keys))
        counts.update(zip([(keys, window) for window in windows], quantities, strict=True))
    return (_divide(meter, counts) for meter in meters)


def windows_to_count(meter: RatedMeter) -> Iterator[tuple[_Keys, Window]]:
    """Yields each window that it needs counted, with the rates to sort its events by."""
    for keys, passed, reached in _spans(meter):
        yield from ((keys, window) for window in (passed, reached) if window)


def _spans(meter: RatedMeter) -> Iterator[tuple[_Keys, Window | None, Window]]:
    """Yields each stretch's rates, with the period up to the stretch's start and up to its end.

    A stretch counts the whole period by its own rates, so that a unit's place in the running total
    is the one that it would have had on that plan all along.
    """
    passed = None
    for stretch in meter.stretches:
        reached = meter.window._replace(end=stretch.until)
        rates = stretch.price.rates if stretch.price else ()
        yield tuple(rate.key for rate in rates), passed, reached
        passed = reached


def _divide(meter: RatedMeter, counts: _Counts) -> list[AtRate]:
    prices = [stretch.price.by_rate() if stretch.price else {} for stretch in meter.stretches]
    spans = list(_spans(meter))
    passed = [counts[keys, window] if window else {} for keys, window, _ in spans]
    reached = [counts[keys, window] for keys, _, window in spans]
    # For each stretch, the prices of the next if that has the same plan and sorts events alike.
    following = [
        later if stretch.plan == next_one.plan and own.keys() == later.keys() else {}
        for (stretch, own), (next_one, later) in pairwise(zip(meter.stretches, prices, strict=True))
    ] + [{}]
    return [
        AtRate(
            rate,
            [
                stretch._replace(
                    price=own.get(rate),
                    passed=before.get(rate, _ZERO),
                    # A phase that changes another rate's price must not cut this one's.
                    goes_on=stretch.goes_on or (rate in later and later[rate] == own[rate]),
                )
                for stretch, own, later, before in zip(
                    meter.stretches, prices, following, passed, strict=True
                )
            ],
            [totals.get(rate, _ZERO) for totals in reached],
        )
        # What matches no rate comes last, as on a price list.
        for rate in sorted(
            set(meter.measured_rates).union(*reached), key=lambda rate: (rate == NO_RATE, rate)
        )
    ]
