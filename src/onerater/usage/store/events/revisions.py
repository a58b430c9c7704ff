"""Storing events, and finding their revisions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from psycopg.types.json import Jsonb

from onerater.core.db.bulk import as_json, copy_rows, text_array
from onerater.core.db.locks import Lock, lock_until_commit
from onerater.core.db.planner import USE_INDEXES
from onerater.core.db.pool import Connection, is_rehearsal
from onerater.core.db.rows import (
    fetch_all,
    find_value,
)
from onerater.usage.events import Event
from onerater.usage.store.parked_events import park
from onerater.usage.views import EventRevision

# In the order of Event's fields.
_COLUMNS = (
    "e.customer, e.id, e.meter, e.time, e.value, e.label, e.addressed_to, e.awaits_zone,"
    " e.properties, e.revision, e.subscription"
)


_NO_WATERMARK = 2**63 - 1


@dataclass(slots=True)
class LatestRevision(Event):
    is_void: bool = False


class Gap(NamedTuple):
    """A time in which a subscription does not bill a meter."""

    subscription: str
    meter: str
    start: datetime
    until: datetime | None


def store_events(connection: Connection, events: Sequence[Event], now: datetime) -> None:
    """Inserts events that were routed in this transaction, after `guard_watermark`."""
    rows = [
        (
            e.customer,
            e.id,
            e.revision,
            e.meter,
            e.time,
            e.value,
            e.label,
            e.addressed_to,
            e.subscription,
            e.awaits_zone,
            e.properties,
            now,
        )
        for e in events
    ]
    # Writers that take their keys in the same order cannot deadlock. Two sorts of strings are
    # quicker than one of tuples.
    rows.sort(key=itemgetter(1))
    rows.sort(key=itemgetter(0))
    copy_rows(
        connection,
        "events",
        "customer, id, revision, meter, time, value, label, addressed_to, subscription,"
        " awaits_zone, properties, received_at",
        rows,
        "text text int4 text timestamptz numeric text text text bool jsonb timestamptz",
    )
    park(connection, [event for event in events if event.subscription is None])


def guard_watermark(connection: Connection) -> None:
    """Keeps watermarks from being read until this transaction ends.

    It is taken before routing, so whoever reads a later one also sees where the events went.
    """
    # What follows only looks rows up by key, and this saves `use_indexes` its round trip.
    connection.execute(f"{USE_INDEXES}; SELECT hold_watermark()", prepare=False)


def lock_revisions(connection: Connection) -> None:
    """Makes corrections and rerouting take turns, which is enough as they are rare."""
    if not is_rehearsal(connection):
        lock_until_commit(connection, Lock.EVENT_REVISIONS)
    guard_watermark(connection)


def first_revisions(connection: Connection, events: Sequence[Event]) -> list[Event]:
    """Returns the stored events that have these ids, as they first arrived."""
    return fetch_all(
        connection,
        Event,
        f"""
        SELECT {_COLUMNS} FROM json_to_recordset(%s) AS k (customer text, id text), LATERAL (
            SELECT * FROM events e
            WHERE (e.customer, e.id, e.revision) = (k.customer, k.id, 0) OFFSET 0) e
        """,
        [as_json({"customer": event.customer, "id": event.id} for event in events)],
        binary=True,
    )


def latest_revisions(
    connection: Connection, customer: str, ids: Sequence[str]
) -> list[LatestRevision]:
    query = f"""
        SELECT DISTINCT ON (e.id) {_COLUMNS}, NULL AS parked_because,
               EXISTS (SELECT FROM event_voids v WHERE v.event = e.seq) AS is_void
        FROM events e WHERE e.customer = %s AND e.id = ANY(%s::text[])
        ORDER BY e.id, e.revision DESC
    """
    return fetch_all(connection, LatestRevision, query, [customer, text_array(ids)])


def events_in_gaps(connection: Connection, gaps: Sequence[Gap], limit: int) -> list[Event]:
    query = f"""
        SELECT {_COLUMNS}
        FROM json_to_recordset(%s) AS gap (subscription text, meter text, start timestamptz,
                                           until timestamptz),
        LATERAL (SELECT * FROM events_seen(gap.subscription, gap.meter, {_NO_WATERMARK}) e
                 WHERE e.time >= gap.start AND e.time < coalesce(gap.until, 'infinity') OFFSET 0) e
        LIMIT {limit:d}
    """
    return fetch_all(connection, Event, query, [as_json(gap._asdict() for gap in gaps)])


def parked_revisions(
    connection: Connection, customers: Iterable[str], after: tuple[str, str], limit: int
) -> list[Event]:
    """Returns these customers' parked events, in order of customer and id."""
    query = f"""
        SELECT {_COLUMNS}, p.reason AS parked_because FROM (
            SELECT * FROM parked_events
            WHERE customer = ANY(%s::text[]) AND (customer, id) > (%s, %s)
            ORDER BY customer, id LIMIT {limit:d}) p,
        LATERAL (SELECT * FROM events e
                 WHERE (e.customer, e.id, e.revision) = (p.customer, p.id, p.revision) OFFSET 0) e
        ORDER BY p.customer, p.id
    """
    return fetch_all(connection, Event, query, [text_array(customers), *after])


def time_of_last_reading(
    connection: Connection,
    subscription: str,
    meter: str,
    until: datetime,
    series: Mapping[str, str | None],
) -> datetime | None:
    """Finds it among the readings with these properties. None is for one that they lack."""
    alike = " AND properties ->> %s::text IS NOT DISTINCT FROM %s" * len(series)
    query = f"""
        SELECT time FROM events_seen(%s, %s, {_NO_WATERMARK}) WHERE time <= %s {alike}
        ORDER BY time DESC LIMIT 1
    """
    return find_value(
        connection, datetime, query, [subscription, meter, until, *chain(*series.items())]
    )


def revisions_page(
    connection: Connection,
    customer: str,
    after: tuple[str, int],
    limit: int,
    *,
    event_id: str | None,
    meter: str | None,
    since: datetime | None,
    before: datetime | None,
    properties: Mapping[str, str],
) -> list[EventRevision]:
    filters = {
        "e.id = %s": event_id,
        "e.meter = %s": meter,
        "e.time >= %s": since,
        "e.time < %s": before,
        "e.properties @> %s": Jsonb(properties) if properties else None,
    }
    chosen = {condition: value for condition, value in filters.items() if value}
    query = f"""
        SELECT e.id, e.revision, e.meter, e.time, coalesce(e.label, e.value::text) AS value,
               coalesce(e.properties, '{{}}') AS properties,
               e.subscription, e.received_at, v.voided_at, v.actor AS voided_by,
               coalesce(v.reason, p.reason) AS reason,
               CASE WHEN v.event IS NOT NULL THEN 'void'
                    WHEN e.subscription IS NULL THEN 'parked' ELSE 'live' END AS state
        FROM (SELECT * FROM events e
              WHERE e.customer = %s AND (e.id, e.revision) > (%s, %s)
                AND {" AND ".join(chosen) or "true"}
              ORDER BY e.id, e.revision LIMIT %s) e
        LEFT JOIN event_voids v ON v.event = e.seq
        LEFT JOIN parked_events p USING (customer, id, revision)
        ORDER BY e.id, e.revision
    """
    return fetch_all(connection, EventRevision, query, [customer, *after, *chosen.values(), limit])
