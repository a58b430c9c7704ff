"""Which subscription takes an event."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from onerater.catalog.pricebook import BEFORE_FIRST_PRICE, PriceBook
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.rating.periods import FOR_EVER, Period
from onerater.subscriptions.calendar import usage_period_at
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription
from onerater.usage.events import Event
from onerater.usage.pricing import price_period
from onerater.usage.store.events.revisions import time_of_last_reading
from onerater.usage.store.usage_periods import closed_periods


class _Candidate(NamedTuple):
    """A subscription that might take an event."""

    customer: str
    id: str
    started_at: datetime
    ends_at: datetime | None
    # Every plan that it has been on.
    plans: list[str | None]
    lapses: list[list[datetime]] | None


_CANDIDATES = """
    SELECT customer, id, started_at, ends_at,
           ARRAY(SELECT unnest(plan || extra_plans) FROM terms WHERE subscription = s.id) AS plans,
           CASE WHEN EXISTS (SELECT FROM lapses WHERE subscription = s.id OFFSET 0) THEN ARRAY(
               SELECT ARRAY[starts_at, ends_at] FROM lapses WHERE subscription = s.id) END AS lapses
    FROM subscriptions s WHERE customer = ANY(%s::text[])
"""


def route_events(connection: Connection, book: PriceBook, events: Sequence[Event]) -> None:
    """Gives each event either its subscription or the reason why it is parked."""
    candidates: dict[str, list[_Candidate]] = defaultdict(list)
    customers = text_array({event.customer for event in events})
    for candidate in fetch_all(connection, _Candidate, _CANDIDATES, [customers], binary=True):
        candidates[candidate.customer].append(candidate)
    coverage = _Coverage(connection, book)
    # By subscription, meter, the start of the period into which they might carry a level, and the
    # values of the meter's dimensions, as each rate carries in a level of its own.
    readings: dict[tuple[str, str, datetime, tuple[str | None, ...]], list[Event]] = defaultdict(
        list
    )
    for event in events:
        own, takers = candidates[event.customer], []
        for candidate in own:
            if coverage.takes(candidate, event):
                takers.append(candidate.id)
        if len(takers) == 1:
            event.subscription, event.parked_because = takers[0], None
        else:
            names = [candidate.id for candidate in own]
            is_early = any(coverage.was_priced_later(candidate, event) for candidate in own)
            reason = _reason(event, book, names, takers, is_before_first_price=is_early)
            event.subscription, event.parked_because = None, reason
            if not takers and (heir := coverage.heir_of_reading(own, event)):
                sent, dimensions = event.properties or {}, book.meters[event.meter].dimensions
                values = tuple(map(sent.get, dimensions))
                readings[heir[0], event.meter, heir[1], values].append(event)
    for (name, meter, start, values), earlier in readings.items():
        series = dict(zip(book.meters[meter].dimensions, values, strict=True))
        _carry_last_reading(connection, name, meter, start, series, earlier)


def _carry_last_reading(
    connection: Connection,
    name: str,
    meter: str,
    start: datetime,
    series: dict[str, str | None],
    readings: list[Event],
) -> None:
    """Gives the subscription the last reading before a priced period, whose level carries in."""
    stored = time_of_last_reading(connection, name, meter, start, series)
    last = max(reading.time for reading in readings)
    if stored and stored > last:
        return
    for reading in readings:
        if reading.time == last:
            reading.subscription, reading.parked_because = name, None


def takes_meter(subscription: Subscription, book: PriceBook, period: Period, meter: str) -> bool:
    pricing = price_period(subscription, book, period.start, period.end)
    # A blocked period keeps its events: they wait for its price to be known.
    return meter in pricing.prices or meter in pricing.rated_by_stripe or bool(pricing.all_blocked)


class _Coverage:
    """Tells whether a subscription takes an event. It reads history only where plans disagree."""

    def __init__(self, connection: Connection, book: PriceBook) -> None:
        self._connection, self._book = connection, book
        self._histories: dict[str, tuple[Subscription, list[Period]]] = {}
        self._next_priced: dict[tuple[str, str, datetime], Period | None] = {}

    def takes(self, candidate: _Candidate, event: Event) -> bool:
        _, name, started_at, ends_at, plans, lapses = candidate
        if event.addressed_to is not None and event.addressed_to != name:
            return False
        if event.time < started_at or (ends_at is not None and event.time >= ends_at):
            return False
        if lapses and any(start <= event.time < end for start, end in lapses):
            # A reading still counts: it is the level at which the subscription resumes.
            meter = self._book.meters.get(event.meter)
            if not (meter and meter.is_level):
                return False
        always, ever = self._book.meters_always_priced, self._book.meters_ever_priced
        for plan in plans:
            if event.meter not in always.get(plan or "", ()) and (
                event.time < self._book.priced_from.get((plan or "", event.meter), FOR_EVER)
            ):
                break
        else:
            return True
        if not any(event.meter in ever.get(plan or "", ()) for plan in plans):
            return False
        if name not in self._histories:
            subscription = load_subscription(self._connection, name)
            self._histories[name] = subscription, closed_periods(self._connection, name)
        period = self._period_at(name, event.time)
        return takes_meter(self._histories[name][0], self._book, period, event.meter)

    def heir_of_reading(self, own: list[_Candidate], event: Event) -> tuple[str, datetime] | None:
        """Finds the one subscription that prices an unpriced reading later, and from when."""
        if not ((meter := self._book.meters.get(event.meter)) and meter.is_level):
            return None
        heirs = []
        for _, name, started_at, ends_at, _, _ in own:
            is_within = started_at <= event.time < (ends_at or FOR_EVER)
            if is_within and name in self._histories and event.addressed_to in (None, name):
                key = (name, event.meter, self._period_at(name, event.time).end)
                if key not in self._next_priced:
                    self._next_priced[key] = self._first_priced_period(*key)
                # Upgrading the books must not charge more for periods that were billed before it.
                upgraded_at = self._histories[name][0].reprices_through or started_at
                if (period := self._next_priced[key]) and period.end > upgraded_at:
                    heirs.append((name, period.start))
        return heirs[0] if len(heirs) == 1 else None

    def was_priced_later(self, candidate: _Candidate, event: Event) -> bool:
        """Says whether the plan of the event's time has since been given a price for its meter."""
        _, name, started_at, ends_at, _, _ = candidate
        if name not in self._histories or not started_at <= event.time < (ends_at or FOR_EVER):
            return False
        return any(
            event.meter in self._book.plan(plan).usage
            and event.meter not in self._book.meters_always_priced[plan]
            for plan in self._histories[name][0].term_at(event.time).plans
        )

    def _period_at(self, name: str, instant: datetime) -> Period:
        subscription, closed = self._histories[name]
        period = next((p for p in closed if p.start <= instant < p.end), None)
        return period or usage_period_at(subscription, self._book, instant)

    def _first_priced_period(self, name: str, meter: str, start: datetime) -> Period | None:
        subscription, book = self._histories[name][0], self._book
        last_change = max(
            subscription.terms[-1].starts_at, book.versions[book.version].effective_from
        )
        if subscription.stripe_sub_id:
            # Only Stripe can say where later periods end.
            last_change = min(last_change, subscription.current_period_end)
        while start < (subscription.ends_at or FOR_EVER):
            period = self._period_at(name, start)
            if takes_meter(subscription, book, period, meter):
                return period
            if start >= last_change:
                break
            start = period.end
        return None


def _reason(
    event: Event, book: PriceBook, own: list[str], takers: list[str], *, is_before_first_price: bool
) -> str:
    if event.meter not in book.meters:
        return "the catalog has no such meter"
    if not own:
        return "the customer has no subscription"
    if takers:
        return "several of the customer's subscriptions price the meter, and the event names none"
    if event.addressed_to is not None and event.addressed_to not in own:
        return "the customer has no subscription of the name given"
    if is_before_first_price:
        return BEFORE_FIRST_PRICE
    return "no subscription of the customer prices the meter at that time"
