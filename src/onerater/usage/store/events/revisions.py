"""Reading and writing event rows."""

from collections.abc import Sequence
from datetime import datetime
from operator import itemgetter

from onerater.core.db.bulk import as_json, copy_rows
from onerater.core.db.planner import USE_INDEXES
from onerater.core.db.pool import Connection, is_rehearsal
from onerater.usage.events import Event

# In the order of Event's fields.
EVENT_COLUMNS = (
    "e.customer, e.id, e.meter, e.time, e.value, e.label, e.addressed_to, e.awaits_zone,"
    " e.revision, e.subscription"
)


def store_events(connection: Connection, events: Sequence[Event], now: datetime) -> None:
    """The events must have been routed, in this transaction, after `hold_watermark`."""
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
        " awaits_zone, received_at",
        rows,
        "text text int4 text timestamptz numeric text text text bool timestamptz",
    )
    copy_rows(
        connection,
        "parked_events",
        "customer, id, revision, meter, time, reason",
        [
            (e.customer, e.id, e.revision, e.meter, e.time, e.parked_because)
            for e in events
            if e.subscription is None
        ],
    )


def hold_watermark(connection: Connection) -> None:
    """Taken before routing, so whoever reads a later watermark also sees where the events went."""
    # What follows only looks rows up by key, and this saves `use_indexes` its round trip.
    connection.execute(f"{USE_INDEXES}; SELECT hold_watermark()", prepare=False)


def void_revisions(
    connection: Connection, events: Sequence[Event], reason: str, actor: str, now: datetime
) -> None:
    """Takes these revisions out of all later ratings, and off the parked list."""
    if not events:
        return
    connection.execute(
        """
        WITH named AS (
            SELECT e.* FROM json_to_recordset(%s) AS k (customer text, id text, revision integer),
            LATERAL (SELECT * FROM events e WHERE (e.customer, e.id, e.revision)
                     = (k.customer, k.id, k.revision) OFFSET 0) e
        ), unparked AS (
            DELETE FROM parked_events p USING named n WHERE (p.customer, p.id) = (n.customer, n.id)
        )
        INSERT INTO event_voids (event, subscription, time, reason, actor, voided_at)
        SELECT seq, subscription, time, %s, %s, %s FROM named ORDER BY seq
        """,
        [as_json(events), reason, actor, now],
    )


def lock_revisions(connection: Connection) -> None:
    """Corrections and rerouting are rare, so they simply take turns."""
    if not is_rehearsal(connection):
        connection.execute("SELECT pg_advisory_xact_lock(1869505906, 2)")
    hold_watermark(connection)
