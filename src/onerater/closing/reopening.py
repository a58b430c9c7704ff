"""Reopening closed days."""

from datetime import timedelta

from onerater.audit.lost_closings import note_last_closing
from onerater.closing.history import list_closings
from onerater.closing.store.accruals import cancel_accruals
from onerater.closing.views import Closings, ReopenRequest
from onerater.core.activity import record_activity
from onerater.core.db.locks import Lock, lock_until_commit
from onerater.core.engine import Engine
from onerater.core.transactions import afterwards
from onerater.currencies.valuing import bring_back_late_values
from onerater.errors import RefusedError
from onerater.journal.store.closings import Closing, append_closing, closed_through


def reopen_books(engine: Engine, request: ReopenRequest) -> Closings:
    """Opens that day and all later ones, and cancels their accruals. Only late values move back."""
    first_day = request.first_day
    with engine.db.transaction() as connection:
        lock_until_commit(connection, Lock.JOURNAL)
        closed = closed_through(connection)
        if closed is None or closed < first_day:
            state = f"closed through {closed}" if closed else "not closed at all"
            raise RefusedError(f"{first_day} is open: the books are {state}.")
        through = first_day - timedelta(days=1)
        append_closing(
            connection, Closing("reopen", through, engine.actor, request.reason, engine.now(), None)
        )
        cancel_accruals(connection, first_day)
        bring_back_late_values(connection, first_day)
        record_activity(
            connection,
            engine,
            "books reopened",
            "books",
            first_day=str(first_day),
            last_day=str(closed),
            reason=request.reason,
        )
    afterwards(engine, lambda: note_last_closing(engine))
    return list_closings(engine)
