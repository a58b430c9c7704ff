"""Taking in usage events: durable before the reply, and counted once however often sent."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache, partial
from weakref import WeakKeyDictionary

import psycopg
from pydantic import BaseModel

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import ID_LENGTH_MAX
from onerater.errors import InvalidInputError, TooLargeError, UnavailableError
from onerater.subscriptions.store.customers import customer_zone
from onerater.usage.events import FUTURE_MAX, Event, ZoneOf, read_event
from onerater.usage.routing import route_events
from onerater.usage.store.events.revisions import (
    first_revisions,
    guard_watermark,
    store_events,
)

BATCH_SIZE_MAX = 10_000
_ATTEMPTS_MAX = 20

_Key = tuple[str, str]

# Most batches repeat nothing, so stored ids are looked up only once the key has refused one. A
# refusal leaves dead rows and a line in PostgreSQL's log, so looking up then goes on for a while.
_WARY_BATCHES = 100
_batches_to_look_up: WeakKeyDictionary[Connection, int] = WeakKeyDictionary()


class Rejection(BaseModel):
    index: int
    id: str | None
    reason: str


class Receipt(BaseModel):
    """Each event is counted under exactly one heading."""

    accepted: int = 0
    duplicate: int = 0
    parked: int = 0
    rejected: list[Rejection] = []


def record_events(engine: Engine, events: Sequence[object]) -> Receipt:
    """Stores events: dicts of the fields in `FIELDS`."""
    check_batch_size(len(events))
    return record_batches(engine, [events])[0]


def check_batch_size(size: int) -> None:
    if size > BATCH_SIZE_MAX:
        raise TooLargeError(f"A batch has at most {BATCH_SIZE_MAX} events; this has {size}.")


def record_batches(engine: Engine, batches: Sequence[Sequence[object]]) -> list[Receipt]:
    """Stores several senders' batches under one commit, with a receipt for each."""
    with engine.db.connection() as connection:
        return record_batches_on(connection, batches, engine.now())


def record_batches_on(
    connection: Connection, batches: Sequence[Sequence[object]], now: datetime
) -> list[Receipt]:
    for _ in range(_ATTEMPTS_MAX):
        wary_for = _batches_to_look_up.get(connection, 0)
        try:
            with connection.transaction():
                receipts = _record(connection, batches, now, expect_repeats=wary_for > 0)
        except (psycopg.errors.UniqueViolation, psycopg.errors.DeadlockDetected):
            _batches_to_look_up[connection] = _WARY_BATCHES
            continue
        has_repeats = any(receipt.duplicate or receipt.rejected for receipt in receipts)
        _batches_to_look_up[connection] = _WARY_BATCHES if has_repeats else wary_for - 1
        return receipts
    raise UnavailableError("Other senders kept writing the same events; send the batch again.")


def zone_reader(connection: Connection) -> ZoneOf:
    return cache(partial(customer_zone, connection))


def _record(
    connection: Connection,
    batches: Sequence[Sequence[object]],
    now: datetime,
    *,
    expect_repeats: bool,
) -> list[Receipt]:
    guard_watermark(connection)
    book, latest, zone_of = load_price_book(connection), now + FUTURE_MAX, zone_reader(connection)
    rejections: list[list[Rejection]] = [[] for _ in batches]
    read: list[tuple[int, int, Event]] = []
    for sender, batch in enumerate(batches):
        for index, fields in enumerate(batch):
            try:
                read.append((sender, index, read_event(fields, book.meters, latest, zone_of)))
            except InvalidInputError as error:
                rejection = Rejection(index=index, id=_id_of(fields), reason=str(error))
                rejections[sender].append(rejection)

    known = _as_first_sent(connection, [event for *_, event in read]) if expect_repeats else {}
    fresh: list[list[Event]] = [[] for _ in batches]
    duplicates = [0] * len(batches)
    for sender, index, event in read:
        first = known.setdefault((event.customer, event.id), event)
        if first is event:
            fresh[sender].append(event)
        elif first.has_content_of(event) or first.in_its_zone(zone_of).has_content_of(event):
            duplicates[sender] += 1
        else:
            reason = "this id was already used, with other content; to change it, replace the event"
            rejections[sender].append(Rejection(index=index, id=event.id, reason=reason))

    events = [event for batch in fresh for event in batch]
    route_events(connection, book, events)
    store_events(connection, events, now)
    receipts = []
    for stored, duplicate, rejected in zip(fresh, duplicates, rejections, strict=True):
        parked = [event.subscription for event in stored].count(None)
        rejected.sort(key=lambda rejection: rejection.index)
        receipts.append(
            Receipt(
                accepted=len(stored) - parked, duplicate=duplicate, parked=parked, rejected=rejected
            )
        )
    return receipts


def _as_first_sent(connection: Connection, events: Sequence[Event]) -> dict[_Key, Event]:
    """Finds revision 0, so that resending an event that was since corrected is a duplicate."""
    return {(event.customer, event.id): event for event in first_revisions(connection, events)}


def _id_of(fields: object) -> str | None:
    value = fields.get("id") if isinstance(fields, dict) else None
    if not isinstance(value, str | int):
        return None
    return str(value)[:ID_LENGTH_MAX].encode(errors="replace").decode()
