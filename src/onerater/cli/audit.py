"""`onerater audit` and `onerater findings`."""

from typing import Annotated

import typer

from onerater.audit.derived_findings import refresh_findings
from onerater.audit.report import AuditReport
from onerater.audit.run import audit
from onerater.cli.frame import AsJson, command, exit_with_findings, given, open_engine
from onerater.cli.output import every_item, plain, print_json, progress, say
from onerater.core.inputs import parse_input
from onerater.core.paging import PAGE_SIZE_MAX
from onerater.findings.listing import Dismissal, FindingView, dismiss_finding, list_findings
from onerater.findings.store.findings import FindingFilter
from onerater.findings.wording import counted


@command("audit")
def run_audit(as_json: AsJson = False) -> None:
    """Check the books from the stored facts, and against Stripe if it is set up.

    Exits 1 if anything is billed twice, wrongly or not at all.
    """
    with progress("Auditing"):
        report = audit(open_engine())
    if as_json:
        print_json(report)
    else:
        print_audit(report)
    if not report.passed:
        exit_with_findings()


@command("findings list")
def list_(
    kind: str | None = None,
    customer: str | None = None,
    subscription: str | None = None,
    dismissed: Annotated[bool, typer.Option("--dismissed", help="List those instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """List what needs a person, each with its cause and remedy. Exits 1 if anything does."""
    fields = given(kind=kind, customer=customer, subscription=subscription, dismissed=dismissed)
    which, engine = parse_input(FindingFilter, fields), open_engine()
    refresh_findings(engine)
    is_empty = not list_findings(engine, which, limit=1).items
    items = every_item(lambda after: list_findings(engine, which, after=after, limit=PAGE_SIZE_MAX))
    if as_json:
        print_json(items)
    elif is_empty:
        say("No findings.")
    else:
        for finding in items:
            _print_finding(finding)
    if not is_empty and not dismissed:
        exit_with_findings()


@command("findings dismiss")
def dismiss(
    id: int,
    reason: Annotated[str, typer.Option(help="Kept in the record of changes.")] = "Accepted",
    as_json: AsJson = False,
) -> None:
    """Accept a finding as it stands. It comes back if its amount changes."""
    finding = dismiss_finding(open_engine(), id, parse_input(Dismissal, {"reason": reason}))
    if as_json:
        print_json(finding)
    else:
        say(f"Dismissed finding {finding.id}: {plain(finding.cause)}")


def print_audit(report: AuditReport) -> None:
    checked = report.checked
    say(
        f"Checked {counted(checked.subscriptions, 'subscription')}, "
        f"{counted(checked.invoices, 'invoice')} and "
        f"{counted(checked.measurements, 'measurement')}."
    )
    say(f"Events: {_counts(dict(report.events)) or 'none'}.")
    if checked.unswept:
        say(f"Due, and not yet swept: {counted(checked.unswept, 'subscription')}.")
    if checked.adopted:
        say(
            f"Adopted after a restore, so not recounted: {counted(checked.adopted, 'measurement')}."
        )
    if report.stripe_error:
        say(f"Stripe could not be compared: {plain(report.stripe_error)}")
    else:
        say("Compared with Stripe." if report.compared_with_stripe else "No Stripe key is set.")
    if waiting := _counts(report.waiting_for_a_person):
        say(f"Waiting for a person: {waiting}. See onerater findings list.")
    if report.dismissed_violations:
        say(f"Dismissed: {counted(report.dismissed_violations, 'violation')}.")
    say()
    for finding in report.violations:
        _print_finding(finding)
    if report.violation_count > len(report.violations):
        say("The rest are in onerater findings list.")
    if report.violation_count:
        say(f"The audit failed: {counted(report.violation_count, 'violation')}.")
    else:
        say("The audit passed." if report.passed else "The audit is incomplete.")


def _print_finding(finding: FindingView) -> None:
    amount = finding.amount and f"{finding.amount} {finding.currency}"
    heading = (f"#{finding.id}", finding.kind, finding.customer, amount)
    say("  ".join(plain(part) for part in heading if part))
    say(f"  {plain(finding.cause)}\n  {plain(finding.remedy)}\n")


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in counts.items() if n)
