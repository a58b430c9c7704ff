"""Closing the books through a day."""

from datetime import date, timedelta

from onerater.audit.lost_closings import note_last_closing
from onerater.audit.run import audit
from onerater.catalog.days import load_days
from onerater.catalog.pricebook import load_price_book
from onerater.closing.accruing import Accruing, last_settled_entry
from onerater.closing.checklist import read_checklist
from onerater.closing.history import view_accruals
from onerater.closing.views import ChecklistItem, CloseOutcome, CloseRequest
from onerater.core.activity import record_activity
from onerater.core.db.locks import Lock, lock_until_commit
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.transactions import require_own_commits
from onerater.currencies.valuing import value_journal
from onerater.errors import RefusedError
from onerater.findings.wording import command
from onerater.journal.store.closings import Closing, append_closing, closed_through
from onerater.reports.freezing import freeze_reports
from onerater.reports.store.frozen_reports import add_frozen_report
from onerater.usage.waiting import take_in_waiting_events


def close_books(engine: Engine, request: CloseRequest, *, dry_run: bool = False) -> CloseOutcome:
    """Runs the audit and the checklist, accrues and locks. Asked again, it changes nothing.

    A dry run accrues in the same way and rolls back, and shows what would refuse the closing.
    """
    require_own_commits(engine, "Closing the books")
    through = request.through
    with engine.db.connection() as connection:
        refuse_unless_closable(connection, engine, through)
        if closed_through(connection) == through:
            return _closed_already(connection, through)
    take_in_waiting_events(engine)
    stripe_error = audit(engine).stripe_error
    if dry_run:
        return _rehearse(engine, request, stripe_error)
    with engine.db.connection() as connection:
        _checked(connection, engine, request, stripe_error)
        # Ahead, so that little is left to value while postings wait.
        value_journal(connection, through)
    outcome = accrue_and_lock(engine, request, stripe_error)
    note_last_closing(engine)
    return outcome


def refuse_unless_closable(connection: Connection, engine: Engine, through: date) -> None:
    days, closed = load_days(connection), closed_through(connection)
    if not load_price_book(connection).versions:
        raise RefusedError(f"There are no books yet. First: {command('catalog apply', 'FILE')}")
    if through >= (today := days.day_of(engine.now())):
        raise RefusedError(
            f"{through} has not ended in {days.zone}. "
            f"The last day that can be closed is {today - timedelta(days=1)}."
        )
    if closed and through < closed:
        raise RefusedError(f"The books are closed through {closed}, which includes {through}.")


def _rehearse(engine: Engine, request: CloseRequest, stripe_error: str | None) -> CloseOutcome:
    through = request.through
    with engine.db.connection() as connection, connection.transaction(force_rollback=True):
        accruing = Accruing(engine, connection, through)
        accruing.draft_all()
        accruing.post()
        checklist = read_checklist(connection, engine, through, request.accept, stripe_error)
        accruals = view_accruals(connection, closed_through(connection), through)
    is_stopped = any(item.stops_closing for item in checklist)
    return CloseOutcome(
        through=through,
        result="would_refuse" if is_stopped else "would_close",
        checklist=checklist,
        accruals=accruals,
    )


def accrue_and_lock(
    engine: Engine, request: CloseRequest, stripe_error: str | None
) -> CloseOutcome:
    """Closes in one transaction, going by the audit that has just run."""
    through, last_entry = request.through, last_settled_entry(engine)
    with engine.db.transaction() as connection:
        # Another closing would discard the reports that this one is about to count on.
        lock_until_commit(connection, Lock.CLOSING)
        closed = closed_through(connection)
        freeze_reports(engine, through)
        is_new = add_frozen_report(connection, "unbilled", through)
        accruing = Accruing(engine, connection, through, keeps_report=is_new)
        accruing.draft_all()
        # From here on, whoever would post waits.
        lock_until_commit(connection, Lock.JOURNAL)
        if closed_through(connection) == through:
            return _closed_already(connection, through)
        if closed_through(connection) != closed or (closed and closed > through):
            raise RefusedError("Somebody closed or reopened the books meanwhile. Look again.")
        accruing.draft_again_since(last_entry)
        accruing.post()
        value_journal(connection, through)
        checklist = _checked(connection, engine, request, stripe_error)
        _record(connection, engine, request, checklist)
        accruals = view_accruals(connection, closed, through)
    return CloseOutcome(through=through, result="closed", checklist=checklist, accruals=accruals)


def _checked(
    connection: Connection, engine: Engine, request: CloseRequest, stripe_error: str | None
) -> list[ChecklistItem]:
    checklist = read_checklist(connection, engine, request.through, request.accept, stripe_error)
    if causes := [_as_cause(item) for item in checklist if item.stops_closing]:
        raise RefusedError("\n".join(["Nothing was closed.", *causes]))
    return checklist


def _as_cause(item: ChecklistItem) -> str:
    or_else = f" Or accept {item.name}." if item.state == "open" else ""
    return f"{item.problem} {item.remedy}{or_else}"


def _record(
    connection: Connection, engine: Engine, request: CloseRequest, checklist: list[ChecklistItem]
) -> None:
    through, version = request.through, load_price_book(connection).version
    items = [item.model_dump() for item in checklist if item.state != "clear"]
    append_closing(
        connection,
        Closing("close", through, engine.actor, request.reason, engine.now(), version, items),
    )
    record_activity(
        connection,
        engine,
        "books closed",
        "books",
        through=str(through),
        accepted=[item.name for item in checklist if item.state == "accepted"],
        reason=request.reason,
    )


def _closed_already(connection: Connection, through: date) -> CloseOutcome:
    accruals = view_accruals(connection, through - timedelta(days=1), through)
    return CloseOutcome(through=through, result="closed_already", checklist=[], accruals=accruals)
