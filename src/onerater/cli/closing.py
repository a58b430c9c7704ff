"""`onerater close`, `reopen` and `closings`."""

from typing import Annotated, get_args

import typer

from onerater.cli.frame import AsJson, Preview, command, exit_with_findings, given, open_engine
from onerater.cli.output import plain, print_json, print_list, progress, say
from onerater.cli.previews import Confirm, run
from onerater.closing.closing import close_books
from onerater.closing.history import list_closings
from onerater.closing.reopening import reopen_books
from onerater.closing.views import Acceptable, CloseOutcome, CloseRequest, ReopenRequest
from onerater.core.inputs import parse_input

_RESULTS = {
    "closed": "The books are closed through {}.",
    "closed_already": "The books were closed through {} already.",
    "would_close": "This would close the books through {}. Nothing was changed.",
    "would_refuse": "Closing through {} would be refused. Mend or --accept what is open.",
}


@command("close")
def close(
    through: Annotated[str, typer.Option(metavar="YYYY-MM-DD", help="The last day to close.")],
    accept: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ITEM", help=f"Close in spite of it: {', '.join(get_args(Acceptable))}."
        ),
    ] = None,
    reason: Annotated[str | None, typer.Option(help="Kept with the closing.")] = None,
    dry_run: Preview = False,
    as_json: AsJson = False,
) -> None:
    """Run the audit and the checklist, accrue what is unbilled, and lock the books through a day.

    Exits 1 if the checklist stops it.
    """
    request = parse_input(CloseRequest, given(through=through, accept=accept, reason=reason))
    with progress("Auditing and pricing"):
        outcome = close_books(open_engine(), request, dry_run=dry_run)
    if as_json:
        print_json(outcome)
    else:
        _print_outcome(outcome)
    if outcome.result == "would_refuse":
        exit_with_findings()


@command("reopen")
def reopen(
    first_day: Annotated[
        str, typer.Option("--from", metavar="YYYY-MM-DD", help="The first day to open.")
    ],
    reason: Annotated[str, typer.Option(help="Kept with the reopening.")],
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Open a closed day and all later ones. Their reports and exports can then change."""
    request = parse_input(ReopenRequest, {"first_day": first_day, "reason": reason})
    closings = run(lambda engine: reopen_books(engine, request), preview, confirm)
    if as_json:
        print_json(closings)
    else:
        say(f"The books {'would be' if preview else 'are'} open from {request.first_day}.")


@command("closings")
def closings(as_json: AsJson = False) -> None:
    """List who closed and reopened the books, the newest first."""
    found = list_closings(open_engine())
    if as_json:
        print_json(found)
    else:
        fields = ["at", "action", "through", "actor", "accepted", "reason"]
        print_list(found.history, fields, False, empty="The books have never been closed.")


def _print_outcome(outcome: CloseOutcome) -> None:
    for item in outcome.checklist:
        say(f"{item.state:<9}{item.name}")
        for text in filter(None, [item.problem, item.remedy]):
            say(f"{'':<9}  {plain(text)}")
    say()
    fields = ["day", "product", "amount", "currency"]
    if outcome.accruals:
        say("Accrued, and reversed on the next day:")
    print_list(outcome.accruals, fields, False, right=["amount"], empty="Nothing is accrued.")
    say()
    say(_RESULTS[outcome.result].format(outcome.through))
