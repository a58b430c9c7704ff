"""Whether the work is getting done: the worker's jobs, what is overdue, and any pause."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from onerater.core.db.rows import find_value
from onerater.core.engine import Engine
from onerater.doctor.checks import Check, ok, problem
from onerater.doctor.overdue import failed_to_bill, oldest_waiting_draft, unbilled_since
from onerater.findings.kinds import RESTORED
from onerater.findings.wording import counted
from onerater.jobs.pulse import Pulse, read_pulse
from onerater.pauses import leaps
from onerater.pauses.current import current_pauses
from onerater.pauses.leaps import to_the_second

_UNBILLED_MAX = timedelta(minutes=10)
# Where no worker has ever run, a scheduler may be running the sweep once a day.
_UNBILLED_WITHOUT_WORKER_MAX = timedelta(hours=25)
_DRAFT_WAIT_MAX = timedelta(minutes=30)
_PAUSE_CHECKS = {RESTORED: "restore", leaps.FINDING: "clock"}
_SEE_LOG = "The worker's log has the cause."


def check_work(engine: Engine) -> Iterator[Check]:
    with engine.db.connection() as connection:
        pauses = current_pauses(connection)
    pulse = read_pulse(engine)
    yield from _check_worker(pulse)
    for pause in pauses:
        yield problem(_PAUSE_CHECKS[pause.kind], pause.cause, pause.remedy)
    # A pause explains all that is overdue.
    if not pauses:
        if pulse.is_alive:
            yield from _check_jobs_finish(engine, pulse)
        yield from _check_overdue(engine, has_worker=pulse.last_seen_at is not None)
    yield from _check_clock(engine)


def _check_worker(pulse: Pulse) -> Iterator[Check]:
    start = "Keep onerater serve or onerater worker running."
    if pulse.last_seen_at is None:
        yield problem("worker", "None has started yet.", start, fails=False)
        return
    seen = f"Last seen at {to_the_second(pulse.last_seen_at)}."
    yield ok("worker", seen) if pulse.is_alive else problem("worker", seen, start)
    for run in pulse.jobs:
        if run.failure:
            detail = f"The job {run.job!r} last failed, with {run.failure}."
            yield problem("worker", detail, _SEE_LOG)


def _check_jobs_finish(engine: Engine, pulse: Pulse) -> Iterator[Check]:
    for run in pulse.jobs:
        if run.overdue_at and run.overdue_at < engine.now() and not run.failure:
            since = f" since {to_the_second(run.succeeded_at)}" if run.succeeded_at else ""
            detail = f"The job {run.job!r} has not finished{since}."
            remedy = "See in pg_stat_activity what it waits for, or restart the worker."
            yield problem("worker", detail, remedy)


def _check_overdue(engine: Engine, *, has_worker: bool) -> Iterator[Check]:
    now = engine.now()
    limit = now - (_UNBILLED_MAX if has_worker else _UNBILLED_WITHOUT_WORKER_MAX)
    with engine.db.connection() as connection:
        unbilled, failed = unbilled_since(connection, limit), failed_to_bill(connection)
        draft_at = oldest_waiting_draft(connection)
    if unbilled:
        detail = (
            f"Due and not billed: {counted(unbilled.total, 'subscription')}. {unbilled.id} has "
            f"waited since {to_the_second(unbilled.current_period_end)}."
        )
        yield problem("overdue", detail, "To bill them, or be told why not: onerater sweep")
    if draft_at and now - draft_at > _DRAFT_WAIT_MAX:
        detail = f"A Stripe draft has waited for its usage since {to_the_second(draft_at)}."
        yield problem("overdue", detail, "To add it, or be told why not: onerater reconcile")
    if failed:
        how_many = counted(failed.total, "subscription")
        detail = f"The sweep could not bill {how_many}, such as {failed.id}."
        yield problem("set aside", detail, "onerater findings list", fails=False)


def _check_clock(engine: Engine) -> Iterator[Check]:
    with engine.db.connection() as connection:
        seen_at = find_value(connection, datetime, "SELECT seen_at FROM clock_watch")
    if seen_at and seen_at - engine.now() > leaps.STEP_MAX:
        detail = (
            f"The database's clock was set back: it shows {to_the_second(engine.now())}, and has "
            f"shown {to_the_second(seen_at)}. Changes to subscriptions are refused."
        )
        yield problem("clock", detail, leaps.REMEDY)
