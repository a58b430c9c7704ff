"""Home: what needs a person, then the audit and the money."""

from collections import defaultdict
from datetime import date, timedelta
from decimal import Decimal

from starlette.responses import Response

from onerater.audit.derived_findings import refresh_findings
from onerater.audit.report import AuditReport
from onerater.audit.run import audit, last_audit
from onerater.bank.views import count_waiting
from onerater.console import charts, queries
from onerater.console.fields import Field, Typed
from onerater.console.figures import figures
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import PAGE_SIZE, Visit, page
from onerater.console.remedies import remedy_pieces
from onerater.console.rendering import ROOT, address
from onerater.console.takings import Takings, total_takings
from onerater.core.activity import list_activity, record_activity
from onerater.core.engine import Engine
from onerater.core.transactions import Kind
from onerater.findings.listing import (
    Dismissal,
    dismiss_finding,
    finding_seen,
    get_finding,
    list_findings,
)
from onerater.findings.store.findings import FindingFilter
from onerater.jobs.figures import figures_job, read_stored
from onerater.jobs.runner import start_job
from onerater.reports.unbilled import refresh_unbilled_totals, unbilled_totals

_AUDIT, _TAKINGS = "audit", "takings"
_FINDINGS_AT_HOME = 6


@page("", "home")
def home(visit: Visit) -> Response:
    engine = visit.engine
    # Otherwise the worker keeps these up to date.
    if queries.are_books_small(engine):
        _refresh_derived(engine)
    takings = figures(engine, _TAKINGS, Takings, total_takings)
    return visit.show(
        "home",
        steps=queries.first_steps(engine),
        findings=list_findings(engine, limit=_FINDINGS_AT_HOME),
        remedy_pieces=remedy_pieces,
        entries_waiting=count_waiting(engine),
        audit=last_audit(engine),
        auditing=read_stored(engine, _AUDIT, AuditReport),
        takings=takings,
        billed=_by_currency(takings.content) if takings.content else {},
        unbilled=unbilled_totals(engine),
    )


@page("/findings", "home")
def findings(visit: Visit) -> Response:
    views = {"Open": False, "Dismissed": True}
    which = Typed(visit.options).read(FindingFilter, dismissed=visit.choice("view", views))
    found = list_findings(visit.engine, which, after=visit.option("after"), limit=PAGE_SIZE)
    return visit.show("findings", findings=found, views=views, remedy_pieces=remedy_pieces)


@page("/activity", "activity")
def activity(visit: Visit) -> Response:
    found = list_activity(
        visit.engine, subject=visit.option("subject"), after=visit.option("after"), limit=PAGE_SIZE
    )
    return visit.show("activity", found=found)


@form("/finding/dismiss", "home")
def dismiss(visit: Visit) -> Form:
    finding = get_finding(visit.engine, visit.number())

    def act(typed: Typed) -> Done:
        dismiss_finding(visit.engine, finding.id, typed.read(Dismissal))
        return Done("Dismissed.")

    fields = [Field("reason", "Why it can stay as it is", is_required=True)]
    about = "Nothing in the books changes. It comes back if its cause grows, or if it recurs."
    title, above, edits = (
        "Dismiss a finding",
        Panel("sentence", finding.cause),
        finding_seen(finding),
    )
    return Form(title, "Dismiss", ROOT, act, fields, about=about, above=above, edits=edits)


@form("/audit", "home", kind=Kind.REPEATABLE)
def run_audit(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        with visit.engine.db.connection() as connection:
            record_activity(connection, visit.engine, "audit started", "audit")
        start_job(visit.engine, figures_job(_AUDIT, audit))
        return Done("")

    about = "It checks from the stored facts that nothing was billed twice or lost."
    return Form("Run an audit", "Run audit", ROOT, act, about=about)


@form("/refresh", "home", kind=Kind.REPEATABLE)
def refresh(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        def afresh(engine: Engine) -> Takings:
            _refresh_derived(engine)
            return total_takings(engine)

        start_job(visit.engine, figures_job(_TAKINGS, afresh))
        return Done("")

    return Form("Refresh the totals", "Refresh", address(""), act)


def _refresh_derived(engine: Engine) -> None:
    refresh_findings(engine)
    refresh_unbilled_totals(engine, timedelta(0))


def _by_currency(takings: Takings) -> dict[str, dict[str, object]]:
    """Returns for each currency the amounts by month, issuer and rater, and two series of bars."""
    amounts: dict[str, dict[tuple[date, str, str], Decimal]] = {}
    for row in takings.billed:
        by_key = amounts.setdefault(row.currency, defaultdict(Decimal))
        by_key[row.month, row.issuer, row.rater] = row.amount
    shown: dict[str, dict[str, object]] = {}
    for currency, billed in amounts.items():
        ours = [
            billed[month, "onerater", "onerater"] + billed[month, "stripe", "onerater"]
            for month in takings.months
        ]
        stripes = [billed[month, "stripe", "stripe"] for month in takings.months]
        totals = [one + other for one, other in zip(ours, stripes, strict=True)]
        whole = charts.bars(totals)
        shown[currency] = {
            "amounts": billed,
            "totals": totals,
            "whole": whole,
            "ours": charts.bars([min(pair) for pair in zip(ours, totals, strict=True)], whole.top),
        }
    return shown
