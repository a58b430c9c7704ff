"""Voiding and replacing events. The originals stay, and the next rating bills the difference."""

from collections.abc import Mapping, Sequence

from onerater.catalog.pricebook import load_price_book
from onerater.core.activity import record_activity, record_change
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import InvalidInputError, NotFoundError
from onerater.usage.events import FUTURE_MAX, Event, read_event
from onerater.usage.ingest import check_batch_size, zone_reader
from onerater.usage.properties import Properties
from onerater.usage.routing import route_events
from onerater.usage.store.event_voids import void_revisions
from onerater.usage.store.events.revisions import (
    LatestRevision,
    latest_revisions,
    lock_revisions,
    store_events,
)
from onerater.usage.store.parked_events import has_parked_events
from onerater.usage.store.routing_changes import note_routing_change
from onerater.usage.views import EventRevision


def void_events(engine: Engine, customer: str, event_ids: Sequence[str], reason: str) -> int:
    """Voids events, and returns how many. One that was void already is left so."""
    check_batch_size(len(event_ids))
    with engine.db.transaction() as connection:
        latest = _lock_latest(connection, engine, customer, event_ids, reason)
        live = [event for event in latest if not event.is_void]
        _withdraw(connection, engine, live, reason)
        if live:
            subject, ids = f"customer:{customer}", [event.id for event in live]
            record_activity(connection, engine, "events voided", subject, ids=ids, reason=reason)
    return len(live)


def replace_event(
    engine: Engine, customer: str, event_id: str, changes: Mapping[str, object], reason: str
) -> bool:
    """Changes the fields named, `properties` as a whole; returns False if nothing differs."""
    if changes.keys() & {"id", "customer"}:
        raise InvalidInputError("An event keeps its id and customer; void it and send a new one.")
    with engine.db.transaction() as connection:
        [old] = _lock_latest(connection, engine, customer, [event_id], reason)
        book, now = load_price_book(connection), engine.now()
        fields = {
            "id": old.id,
            "customer": old.customer,
            "meter": old.meter,
            "time": old.time,
            "value": old.value if old.label is None else old.label,
            "subscription": old.addressed_to,
            "properties": old.properties,
            **changes,
        }
        new = read_event(fields, book.meters, now + FUTURE_MAX, zone_reader(connection))
        new.awaits_zone |= old.awaits_zone and "time" not in changes
        new = new.in_its_zone(zone_reader(connection))
        if new.has_content_of(old) and not old.is_void:
            return False
        new.revision = old.revision + 1
        route_events(connection, book, [new])
        # A subscription added since must not make the event ambiguous and so take it off the bill.
        stays_put = (new.meter, new.time, new.addressed_to) == (
            old.meter,
            old.time,
            old.addressed_to,
        )
        if stays_put and old.subscription and not old.is_void:
            new.subscription = old.subscription
        _withdraw(connection, engine, [] if old.is_void else [old], reason)
        store_events(connection, [new], now)
        before = _content(old, old.is_void) | {"subscription": old.addressed_to}
        after = _content(new, is_void=False) | {"subscription": new.addressed_to}
        subject, detail = f"customer:{customer}", {"id": event_id, "reason": reason}
        record_change(connection, engine, "event replaced", subject, before, after, **detail)
    return True


def editable_content(latest: EventRevision) -> dict[str, object]:
    """Returns what a correction rests on, from the event's latest revision."""
    content = latest.model_dump(include={"meter", "time", "value"})
    return content | {"voided": latest.state == "void"} | _each_property(latest.properties)


def _withdraw(connection: Connection, engine: Engine, events: Sequence[Event], reason: str) -> None:
    """Voids the events. Without a reading the one before it stands, and that may be parked."""
    void_revisions(connection, events, reason, engine.actor, engine.now())
    meters = load_price_book(connection).meters
    readings = [event for event in events if event.subscription and meters[event.meter].is_level]
    if readings and has_parked_events(connection, readings[0].customer):
        note_routing_change(connection, list({str(event.subscription) for event in readings}))


def _content(event: Event, is_void: bool) -> dict[str, object]:
    value = event.value if event.label is None else event.label
    content = {"meter": event.meter, "time": event.time, "value": value, "voided": is_void}
    return content | _each_property(event.properties or {})


def _each_property(properties: Properties) -> dict[str, object]:
    return {f"properties.{name}": value for name, value in sorted(properties.items())}


def _lock_latest(
    connection: Connection, engine: Engine, customer: str, event_ids: Sequence[str], reason: str
) -> list[LatestRevision]:
    if not reason.strip():
        raise InvalidInputError("A correction needs a reason.")
    lock_revisions(connection)
    latest = latest_revisions(connection, customer, event_ids)
    if missing := sorted(set(event_ids) - {event.id for event in latest}):
        raise NotFoundError(
            f"Customer {customer!r} has no event {', '.join(map(repr, missing[:5]))}; "
            "nothing was changed."
        )
    for event in latest:
        refuse_if_changed(engine, f"event:{customer}/{event.id}", _content(event, event.is_void))
    return latest
