"""The `event_voids` table. An event is never deleted: a void hides it from later watermarks."""

from collections.abc import Sequence
from datetime import datetime

from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.usage.events import Event
from onerater.usage.store.parked_events import UNPARK_NAMED


def void_revisions(
    connection: Connection, events: Sequence[Event], reason: str, actor: str, now: datetime
) -> None:
    """Takes these revisions out of all later ratings, and off the parked list."""
    if not events:
        return
    connection.execute(
        f"""
        WITH named AS (
            SELECT e.* FROM json_to_recordset(%s) AS k (customer text, id text, revision integer),
            LATERAL (SELECT * FROM events e WHERE (e.customer, e.id, e.revision)
                     = (k.customer, k.id, k.revision) OFFSET 0) e
        ), unparked AS ({UNPARK_NAMED})
        INSERT INTO event_voids (event, subscription, time, reason, actor, voided_at)
        SELECT seq, subscription, time, %s, %s, %s FROM named ORDER BY seq
        """,
        [as_json(events), reason, actor, now],
    )
