"""Closing the books: the checklist, a trial run, closing, reopening and the history."""

from datetime import date, timedelta
from typing import get_args

from starlette.responses import Response

from onerater.audit.run import last_audit
from onerater.catalog.days import last_of_month
from onerater.closing.checklist import read_checklist
from onerater.closing.closing import close_books, refuse_unless_closable
from onerater.closing.history import list_closings, view_accruals
from onerater.closing.reopening import reopen_books
from onerater.closing.views import (
    Acceptable,
    ChecklistItem,
    CloseOutcome,
    CloseRequest,
    ItemName,
    ReopenRequest,
)
from onerater.console import formats
from onerater.console.fields import Field, Typed, heading
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import Visit, page
from onerater.console.rendering import address
from onerater.core.inputs import Input
from onerater.core.transactions import Kind, afterwards
from onerater.errors import RefusedError
from onerater.jobs.figures import discard, figures_job, read_stored
from onerater.jobs.runner import start_job
from onerater.reports.report import Day

_RUN = "closing"
# Where each item is mended: the label and the page.
_LINKS: dict[ItemName, list[tuple[str, str]]] = {
    "billing_paused": [("Findings", "/findings")],
    "audit": [("Findings", "/findings")],
    "unmatched_money": [("Match entries", "/bank")],
    "waiting_usage": [("Parked usage", "/parked"), ("Findings", "/findings")],
    "invoices_due": [("Next run", "/next-run")],
    "stripe_behind": [("Catch up with Stripe", "/webhooks")],
    "exchange_rates": [("Exchange rates", "/exchange-rates")],
    "accounts": [],
}


class _Chosen(Input):
    through: Day | None = None


@page("/closing", "closing")
def closing(visit: Visit) -> Response:
    closings, checklist, obstacle = list_closings(visit.engine), [], None
    closed = closings.closed_through
    through = _through(visit, closed)
    try:
        checklist = _checklist(visit, through) if through != closed else []
    except RefusedError as refusal:
        obstacle = str(refusal)
    with visit.engine.db.connection() as connection:
        accrued = view_accruals(connection, closed - timedelta(days=1), closed) if closed else []
    run = read_stored(visit.engine, _RUN, CloseOutcome)
    trial = run.content if run.content and run.content.through == through != closed else None
    return visit.show(
        "closing",
        closings=closings,
        through=through,
        checklist=checklist,
        obstacle=obstacle,
        links=_LINKS,
        audit=last_audit(visit.engine),
        accrued=accrued,
        run=run,
        trial=trial,
    )


@form("/closing/preview", "closing", kind=Kind.REPEATABLE)
def preview(visit: Visit) -> Form:
    through = _through(visit, list_closings(visit.engine).closed_through)

    def act(typed: Typed) -> Done:
        _start(visit, CloseRequest(through=through), dry_run=True)
        return Done("")

    about = "It runs the audit and works out what would be accrued. Nothing is closed."
    back = address("/closing", through=through)
    return Form(f"Trial run through {formats.day(through)}", "Trial run", back, act, about=about)


@form("/closing/close", "closing", kind=Kind.REPEATABLE)
def close(visit: Visit) -> Form:
    through = _through(visit, list_closings(visit.engine).closed_through)

    def act(typed: Typed) -> Done:
        accepted = [name for name in get_args(Acceptable) if name in typed]
        _start(visit, typed.read(CloseRequest, through=through, accept=accepted), dry_run=False)
        return Done("")

    fields = [_field(item) for item in _checklist(visit, through) if item.problem]
    fields.append(Field("reason", "Note", hint="It is kept with your name and what you accept."))
    about = (
        "The audit runs first, and revenue that is earned and unbilled is accrued. After that, "
        "whatever belongs to a closed day is posted on the first open one."
    )
    title, back = f"Close through {formats.day(through)}", address("/closing", through=through)
    return Form(title, "Close the books", back, act, fields, about=about)


@form("/closing/reopen", "closing")
def reopen(visit: Visit) -> Form:
    closed = list_closings(visit.engine).closed_through

    def act(typed: Typed) -> Done:
        request = typed.read(ReopenRequest)
        reopen_books(visit.engine, request)
        afterwards(visit.engine, lambda: discard(visit.engine, _RUN))
        return Done(f"The books are open from {formats.day(request.first_day)}.")

    def preview(typed: Typed) -> Panel:
        request = typed.read(ReopenRequest)
        reopen_books(visit.engine, request)
        assert closed is not None, "there was something to reopen"
        return Panel(
            "sentence",
            f"{formats.day(request.first_day)} to {formats.day(closed)} will be open, and their "
            "accruals cancelled. Your accountant will need new exports of these days.",
        )

    fields = [
        Field("first_day", "From", "date", closed and closed.replace(day=1), is_required=True),
        Field("reason", "Reason", hint="It is kept with your name.", is_required=True),
    ]
    about = "That day and all later ones are opened, so their reports and exports can change."
    back = address("/closing")
    return Form(
        "Reopen the books", "Reopen", back, act, fields, preview, about, is_destructive=True
    )


def _field(item: ChecklistItem) -> Field:
    """Returns the box that accepts an open item, or only a mention of any other."""
    name, problem = formats.words(item.name), item.problem or ""
    if item.state != "open":
        return heading(name, problem)
    return Field(item.name, f"Accept: {name.lower()}", "checkbox", hint=problem, is_required=True)


def _through(visit: Visit, closed: date | None) -> date:
    """Returns the chosen day, or the end of the first open month, or else of the last month."""
    if chosen := Typed(visit.options).read(_Chosen).through:
        return chosen
    if closed is None:
        return formats.days().day_of(visit.engine.now()).replace(day=1) - timedelta(days=1)
    return last_of_month(closed + timedelta(days=1))


def _checklist(visit: Visit, through: date) -> list[ChecklistItem]:
    error = audit.stripe_error if (audit := last_audit(visit.engine)) else None
    with visit.engine.db.connection() as connection:
        refuse_unless_closable(connection, visit.engine, through)
        return read_checklist(connection, visit.engine, through, stripe_error=error)


def _start(visit: Visit, request: CloseRequest, *, dry_run: bool) -> None:
    if read_stored(visit.engine, _RUN, CloseOutcome).is_running:
        raise RefusedError("A closing or a trial run is under way. Try again when it has ended.")
    discard(visit.engine, _RUN)
    job = figures_job(_RUN, lambda engine: close_books(engine, request, dry_run=dry_run))
    start_job(visit.engine, job)
