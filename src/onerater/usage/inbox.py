"""Events that an application wrote inside its own transaction."""

import json
from decimal import Decimal

from onerater.db.bulk import as_json
from onerater.engine import Engine
from onerater.usage.ingest import BATCH_SIZE_MAX, record_batches_on


def drain_inbox(engine: Engine) -> int:
    """Takes in what has committed. A rejected event stays, with its reason, for a person."""
    if engine.is_preview:
        # It was drained before the preview began, and rows locked here would hold up their sender.
        return 0
    drained = 0
    with engine.db.connection() as connection:
        while True:
            with connection.transaction():
                rows = connection.execute(
                    "SELECT id, event::text FROM event_inbox WHERE rejection IS NULL"
                    " ORDER BY id LIMIT %s FOR UPDATE SKIP LOCKED",
                    [BATCH_SIZE_MAX],
                ).fetchall()
                if not rows:
                    return drained
                events = [json.loads(row.event, parse_float=Decimal) for row in rows]
                [receipt] = record_batches_on(connection, [events], engine.now())
                connection.execute(
                    """
                    UPDATE event_inbox i SET rejection = r.reason
                    FROM json_to_recordset(%s) AS r (id bigint, reason text) WHERE i.id = r.id
                    """,
                    [
                        as_json(
                            {"id": rows[r.index].id, "reason": r.reason} for r in receipt.rejected
                        )
                    ],
                )
                connection.execute(
                    "DELETE FROM event_inbox WHERE id = ANY(%s) AND rejection IS NULL",
                    [[row.id for row in rows]],
                )
            drained += len(rows)
