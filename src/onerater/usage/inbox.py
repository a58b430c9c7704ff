"""Events that an application wrote inside its own transaction."""

import json
import logging
from collections.abc import Sequence
from decimal import Decimal
from functools import partial

import psycopg

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.isolation import work_around_failures
from onerater.core.transactions import is_in_transaction
from onerater.usage.ingest import BATCH_SIZE_MAX, record_batches_on
from onerater.usage.store.event_inbox import (
    EVENT_BYTES_MAX,
    Waiting,
    delete_taken_in,
    last_waiting,
    lock_next_batch,
    reject,
)

_log = logging.getLogger(__name__)


def drain_inbox(engine: Engine) -> int:
    """Takes in what has committed. A rejected event stays, with its reason, for a person."""
    if engine.is_preview or is_in_transaction(engine):
        # It was drained beforehand, and rows locked here would delay their sender.
        return 0
    drained = 0
    with engine.db.connection() as connection:
        # No further, or a busy application could keep a sweep here for ever.
        last = last_waiting(connection)
        while last is not None:
            with connection.transaction():
                if not (rows := lock_next_batch(connection, last, BATCH_SIZE_MAX)):
                    break
                # Should the catalog fail to load, no event must be blamed.
                load_price_book(connection)
                work_around_failures(
                    rows, partial(_take_in, connection, engine), partial(_give_up_on, connection)
                )
            drained += len(rows)
    return drained


def _take_in(connection: Connection, engine: Engine, rows: Sequence[Waiting]) -> None:
    events, reasons = {}, {}
    for row in rows:
        if row.event is None:
            reasons[row.id] = f"the event is longer than {EVENT_BYTES_MAX:,} bytes"
            continue
        try:
            events[row.id] = json.loads(row.event, parse_float=Decimal)
        except RecursionError:
            reasons[row.id] = "the event's JSON is nested too deeply"
        except (ValueError, ArithmeticError):
            reasons[row.id] = "the event has a number that is too long or too large to read"
    ids = list(events)
    with connection.transaction():
        [receipt] = record_batches_on(connection, [list(events.values())], engine.now())
        reject(connection, reasons | {ids[r.index]: r.reason for r in receipt.rejected})
        delete_taken_in(connection, ids)


def _give_up_on(connection: Connection, row: Waiting, error: Exception) -> None:
    if isinstance(error, psycopg.errors.QueryCanceled):
        # One event is never too much work, so it waited for somebody. It stays for the next pass.
        raise error
    _log.error("Could not take in row %d of the inbox", row.id, exc_info=error)
    reason = f"it could not be stored ({type(error).__name__}); the log has the cause"
    reject(connection, {row.id: reason})
