"""`onerater doctor`."""

from typing import Annotated

import typer

from onerater.cli.frame import (
    AsJson,
    command,
    current_settings,
    exit_with_findings,
    given_clock,
    time_on_this_host,
    unwinding_when_stopped,
)
from onerater.cli.output import print_json, print_table, progress, say
from onerater.doctor.run import Diagnosis, diagnose
from onerater.doctor.stripe.contract import ContractReport, check_contract

_VERDICTS = {
    "either_way": "right either way",
    "as_needed": "as we need",
    "broken": "WRONG for us",
    "not_tried": "not tried",
}


@command("doctor")
def doctor(
    stripe_contract: Annotated[
        bool,
        typer.Option("--stripe-contract", help="Instead, try our assumptions in a Stripe sandbox."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check the database, catalog, worker, SMTP and Stripe, and say how to mend each."""
    settings = current_settings()
    if stripe_contract:
        with unwinding_when_stopped(), progress("Asking Stripe") as advance:
            report = check_contract(settings, time_on_this_host(), advance)
        (print_json if as_json else _print_contract)(report)
        passed = report.passed
    else:
        diagnosis = diagnose(settings, given_clock())
        (print_json if as_json else _print_diagnosis)(diagnosis)
        passed = diagnosis.passed
    if not passed:
        exit_with_findings()


def _print_diagnosis(diagnosis: Diagnosis) -> None:
    width = max(len(check.name) for check in diagnosis.checks)
    for check in diagnosis.checks:
        status = "FAIL" if check.status == "failure" else check.status
        say(f"{status:4}  {check.name:{width}}  {check.detail}")
        if check.remedy:
            say(f"{'':{width + 8}}-> {check.remedy}")


def _print_contract(report: ContractReport) -> None:
    rows = [(o.topic, o.question, o.answer, _VERDICTS[o.verdict]) for o in report.observations]
    print_table(["Topic", "Question", "Stripe", "Verdict"], rows, empty="Nothing could be tried.")
    if report.error:
        say(f"\nIt stopped early: {report.error}")
    if report.left_behind:
        say(f"\nDelete or archive these in Stripe: {', '.join(report.left_behind)}")
    if any(o.verdict == "broken" for o in report.observations):
        say("\nCustomers may be billed late or wrongly on this account: do not go live on it.")
        say("If a draft is final too soon, give drafts a grace period of an hour or more.")
    elif report.passed:
        say("\nWe are right in every case that was tried. The test clocks are deleted.")
