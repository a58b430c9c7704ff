"""Moving events on and off the parked list as subscriptions begin, change and end."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import count

from psycopg import Rollback

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.failures import first_line
from onerater.core.db.pool import Connection, is_rehearsal
from onerater.core.engine import Engine
from onerater.core.isolation import work_around_failures
from onerater.core.transactions import afterwards, is_in_transaction
from onerater.errors import InvalidInputError, UnavailableError
from onerater.subscriptions.loading import load_subscriptions
from onerater.subscriptions.model import Subscription
from onerater.usage.events import Event, read_value
from onerater.usage.ingest import zone_reader
from onerater.usage.pricing import meters_ever_priced
from onerater.usage.routing import route_events, takes_meter
from onerater.usage.store.event_voids import void_revisions
from onerater.usage.store.events.revisions import (
    Gap,
    events_in_gaps,
    lock_revisions,
    parked_revisions,
    store_events,
)
from onerater.usage.store.lapses import lapses_of
from onerater.usage.store.parked_events import save_parking_reasons
from onerater.usage.store.routing_changes import (
    RoutingChange,
    delete_routing_changes,
    disown_routing_changes,
    note_routing_failure,
    routing_changes,
)
from onerater.usage.store.usage_periods import closed_periods
from onerater.usage.watermark import read_watermark

_EVENTS_PER_PASS = 5_000
# About a second's work. Raters wait from an operation's first moved event until it commits.
_PASSES_BEFORE_COMMIT = 4

_log = logging.getLogger(__name__)


class ReroutingOwedError(UnavailableError):
    """A rehearsal met changes that others have committed, which must be worked through for real."""

    def __init__(self, subscriptions: Sequence[str]) -> None:
        super().__init__(f"The events of {subscriptions[0]!r} are being routed afresh; try again.")
        self.subscriptions = subscriptions


def reroute_events(
    engine: Engine,
    concerning: Sequence[str] | None = None,
    *,
    retry_failed: bool = False,
    is_billed_at_once: bool = False,
) -> None:
    """Works through the noted changes, or those of the customers of the subscriptions given.

    A crash repeats work and loses none. A change that fails is kept, with its cause.
    """
    if is_in_transaction(engine):
        _reroute_before_commit(engine, is_billed_at_once)
        afterwards(engine, partial(reroute_events, engine, concerning))
        return
    with engine.db.connection() as connection:
        noted = partial(routing_changes, connection, concerning, retry_failed=retry_failed)
        reroute, is_trial = partial(_reroute, connection, engine), is_rehearsal(connection)
        if is_trial and concerning and (owed := noted(noted_by="others")):
            raise ReroutingOwedError([change.subscription for change in owed])
        after = 0
        while changes := noted(noted_by="this transaction" if is_trial else "anyone", after=after):
            # Waits for senders that routed their events before the change.
            read_watermark(connection)
            if is_trial:
                reroute(changes)
            else:
                work_around_failures(changes, reroute, partial(_note_failure, connection))
            after = changes[-1].id


def _reroute_before_commit(engine: Engine, is_billed_at_once: bool) -> None:
    """Moves events for the operation's own changes, so that its result and invoice have them.

    The changes stay noted, as senders route by the old state until the commit. The pass after it
    moves their events and any beyond the limit here, and records the cause of a failure.
    """
    few = range(_PASSES_BEFORE_COMMIT)
    with engine.db.connection() as connection:
        own = disown_routing_changes(connection)

        def move(changes: Sequence[RoutingChange]) -> None:
            with connection.transaction():
                book = load_price_book(connection)
                subscriptions = load_subscriptions(connection, {c.subscription for c in changes})
                _park_stranded(connection, engine, book, subscriptions, few)
                customers = {s.customer for s in subscriptions}
                passes = count() if is_billed_at_once else few
                _take_up_parked(connection, engine, book, customers, passes)

        work_around_failures(own, move, lambda change, error: None)


def _reroute(connection: Connection, engine: Engine, changes: Sequence[RoutingChange]) -> None:
    book = load_price_book(connection)
    subscriptions = load_subscriptions(connection, {row.subscription for row in changes})
    _park_stranded(connection, engine, book, subscriptions, count())
    _take_up_parked(connection, engine, book, {s.customer for s in subscriptions}, count())
    delete_routing_changes(connection, [change.id for change in changes])


def _note_failure(connection: Connection, change: RoutingChange, error: Exception) -> None:
    _log.error("Could not route the events of %r afresh", change.subscription, exc_info=error)
    note_routing_failure(connection, change.id, first_line(error))


def _park_stranded(
    connection: Connection,
    engine: Engine,
    book: PriceBook,
    subscriptions: Sequence[Subscription],
    passes: Iterable[int],
) -> None:
    gaps = [gap for s in subscriptions for gap in _gaps_in_cover(connection, book, s)]
    for _ in passes if gaps else ():
        with connection.transaction():
            lock_revisions(connection)
            stranded = events_in_gaps(connection, gaps, _EVENTS_PER_PASS)
            moved = _move(connection, engine, book, stranded, "outside its subscription")
            _free_locks_unless(moved, engine)
        if len(stranded) < _EVENTS_PER_PASS or not moved:
            return


def _gaps_in_cover(
    connection: Connection, book: PriceBook, subscription: Subscription
) -> list[Gap]:
    """Finds the times at which the subscription may have events that it will never bill."""
    plans = [plan for term in subscription.terms for plan in term.plans]
    priced = meters_ever_priced(subscription, book)
    # Events may have been taken for a scheduled plan that was then called off.
    gaps: list[tuple[str, datetime, datetime | None]] = [
        (meter, subscription.started_at, None) for meter in book.meters if meter not in priced
    ]
    if subscription.ends_at:
        gaps += [(meter, subscription.ends_at, None) for meter in priced]
    if subscription.stripe_sub_id:
        lapses = lapses_of(connection, subscription.id)
        counted = [meter for meter in priced if not book.meters[meter].is_level]
        gaps += [(meter, start, end) for start, end in lapses for meter in counted]
    if doubtful := [
        meter
        for meter in priced
        if not all(meter in book.meters_always_priced[plan] for plan in plans)
    ]:
        gaps += [
            (meter, period.start, period.end)
            for period in closed_periods(connection, subscription.id)
            for meter in doubtful
            if not takes_meter(subscription, book, period, meter)
        ]
    return [Gap(subscription.id, *gap) for gap in gaps]


def _take_up_parked(
    connection: Connection,
    engine: Engine,
    book: PriceBook,
    customers: set[str],
    passes: Iterable[int],
) -> None:
    after = ("", "")
    for _ in passes:
        with connection.transaction():
            lock_revisions(connection)
            parked = parked_revisions(connection, customers, after, _EVENTS_PER_PASS)
            moved = _move(connection, engine, book, parked, "taken up by a subscription")
            _free_locks_unless(moved, engine)
        if len(parked) < _EVENTS_PER_PASS:
            return
        after = (parked[-1].customer, parked[-1].id)


def _free_locks_unless(moved: int, engine: Engine) -> None:
    """Rolls back a pass that moved nothing, whose locks would last until the operation commits."""
    if not moved and is_in_transaction(engine):
        raise Rollback


def _move(
    connection: Connection, engine: Engine, book: PriceBook, events: Sequence[Event], reason: str
) -> int:
    """Routes the events afresh, and gives a new revision to those that now belong elsewhere."""
    if not events:
        return 0
    zone_of = zone_reader(connection)
    successors = [replace(e.in_its_zone(zone_of), revision=e.revision + 1) for e in events]
    route_events(connection, book, successors)
    for successor in successors:
        _fit_value_to_meter(successor, book)
    pairs = list(zip(events, successors, strict=True))
    moved = [(old, new) for old, new in pairs if old.subscription != new.subscription]
    void_revisions(connection, [old for old, _ in moved], reason, "system", engine.now())
    store_events(connection, [new for _, new in moved], engine.now())
    if reworded := [
        new
        for old, new in pairs
        if old.subscription is new.subscription is None and old.parked_because != new.parked_because
    ]:
        save_parking_reasons(connection, reworded)
    return len(moved)


def _fit_value_to_meter(event: Event, book: PriceBook) -> None:
    """Checks the value again: one that came before its meter did was stored as text, unchecked."""
    if event.subscription is None:
        return
    try:
        sent = event.value if event.label is None else event.label
        event.value, event.label = read_value(sent, book.meters[event.meter])
    except InvalidInputError as error:
        event.subscription, event.parked_because = None, str(error)
