"""The next run, and keeping a subscription out of it."""

from starlette.responses import Response

from onerater.audit.derived_findings import refresh_findings
from onerater.billing.next_run import NEXT_RUN, store_next_run
from onerater.billing.sweep import SweepResult
from onerater.changes.holds import hold_subscription, release_subscription
from onerater.console import formats, queries
from onerater.console.fields import Field, Typed
from onerater.console.forms import Done, Form, form
from onerater.console.frame import PAGE_SIZE, Visit, page
from onerater.console.rendering import address
from onerater.core.inputs import Input, Text
from onerater.core.transactions import Kind, afterwards
from onerater.jobs.figures import figures_job, read_stored
from onerater.jobs.runner import start_job
from onerater.reports.report import Day
from onerater.subscriptions.calendar import INSTANT
from onerater.subscriptions.views import agreed_terms, get_subscription, list_subscriptions

_SET_ASIDE_SHOWN = 10


class _Horizon(Input):
    through: Day | None = None


class _Hold(Input):
    reason: Text


@page("/next-run", "next-run")
def next_run(visit: Visit) -> Response:
    engine, after = visit.engine, visit.number("after") if visit.option("after") else 0
    stored = read_stored(engine, NEXT_RUN, SweepResult)
    rows = queries.next_run_rows(engine, after, PAGE_SIZE + 1)
    aside = list_subscriptions(engine, set_aside=True, limit=_SET_ASIDE_SHOWN)
    return visit.show(
        "next_run",
        stored=stored,
        rows=rows[:PAGE_SIZE],
        following=rows[PAGE_SIZE - 1].rank if len(rows) > PAGE_SIZE else None,
        aside=aside,
        names=queries.customer_names(engine, (each.customer for each in aside.items)),
    )


@form("/next-run/refresh", "next-run", kind=Kind.REPEATABLE)
def refresh(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        through = typed.read(_Horizon).through
        until = formats.days().end_of(through) - INSTANT if through else None
        start_job(visit.engine, figures_job(NEXT_RUN, lambda engine: store_next_run(engine, until)))
        return Done("")

    fields = [Field("through", "Due by", "date", hint="A month from now, if empty.", width=3)]
    return Form("Preview the next run", "Work it out", address("/next-run"), act, fields)


@form("/subscription/hold", "subscriptions")
def hold(visit: Visit) -> Form:
    shown = get_subscription(visit.engine, visit.argument())
    name = shown.id

    def act(typed: Typed) -> Done:
        hold_subscription(visit.engine, name, typed.read(_Hold).reason)
        return Done(f"{name} is on hold.")

    fields = [Field("reason", "Reason", hint="For your colleagues only.", is_required=True)]
    about = "No invoice is raised until it is released. Then everything that it missed is billed."
    edits = {f"subscription:{name}": agreed_terms(shown)}
    return Form(f"Hold {name}", "Hold", _back(visit), act, fields, about=about, edits=edits)


@form("/subscription/release", "subscriptions")
def release(visit: Visit) -> Form:
    shown = get_subscription(visit.engine, visit.argument())

    def act(typed: Typed) -> Done:
        release_subscription(visit.engine, shown.id)
        afterwards(visit.engine, lambda: refresh_findings(visit.engine))
        return Done(f"{shown.id} is released.")

    about = (
        "Within a minute it gets an invoice for every period that has begun since "
        f"{formats.day(shown.billed_through, shown.timezone)}, however many there are."
    )
    edits = {f"subscription:{shown.id}": agreed_terms(shown)}
    return Form(f"Release {shown.id}", "Release", _back(visit), act, about=about, edits=edits)


def _back(visit: Visit) -> str:
    if visit.option("from") == "next-run":
        return address("/next-run")
    return address("/subscription", id=visit.argument())
