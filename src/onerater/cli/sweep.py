"""`onerater sweep`."""

from collections.abc import Sequence
from datetime import datetime
from tempfile import TemporaryFile
from typing import Annotated

import typer

from onerater.billing.preview import InvoicePreview, preview_run
from onerater.billing.sweep import SweepResult, sweep
from onerater.cli.frame import AsJson, Preview, command, exit_with_findings, open_engine
from onerater.cli.output import plain, print_json, print_list, progress, say, warn
from onerater.rating.periods import parse_time

_PREVIEW_FIELDS = ["due_at", "customer", "subscription", "subtotal", "tax", "total", "currency"]


@command("sweep")
def run_sweep(
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Now by default; in the future only with --dry-run."),
    ] = None,
    dry_run: Preview = False,
    as_json: AsJson = False,
) -> None:
    """Bill every boundary up to and including a time. Running it again bills nothing twice."""
    time = None if until is None else parse_time(until)
    result = _dry_run(time, as_json) if dry_run else _bill(time, as_json)
    if not as_json:
        _print_summary(result, "Would raise" if dry_run else "Raised")
    if any(aside.why != "held" for aside in result.set_aside):
        exit_with_findings()


def _bill(until: datetime | None, as_json: bool) -> SweepResult:
    with progress("Invoices raised") as advance:
        result = sweep(open_engine(), until, on_issued=lambda drafts: advance(len(drafts)))
    if as_json:
        print_json(result)
    return result


def _dry_run(until: datetime | None, as_json: bool) -> SweepResult:
    # On disk, so that memory stays flat however large the run.
    with TemporaryFile() as file:
        with progress("Invoices drafted") as advance:

            def keep(previews: Sequence[InvoicePreview]) -> None:
                file.writelines(f"{preview.model_dump_json()}\n".encode() for preview in previews)
                advance(len(previews))

            result = preview_run(open_engine(), until, on_drafted=keep)
        file.seek(0)
        previews = map(InvoicePreview.model_validate_json, file)
        if as_json:
            print_json(result, previews=previews)
        else:
            right = ["subtotal", "tax", "total"]
            print_list(previews, _PREVIEW_FIELDS, False, right=right, empty="Nothing is due.")
            say()
    return result


def _print_summary(result: SweepResult, verb: str) -> None:
    counts = _count(result.invoices, "invoice")
    if result.credit_notes:
        counts += f" and {_count(result.credit_notes, 'credit note')}"
    totals = ", ".join(f"{amount} {currency}" for currency, amount in result.totals.items())
    say(f"{verb} {counts} up to {plain(result.until)}{f': {totals}' if totals else ''}.")
    if result.in_grace:
        say(f"Waiting for late usage: {_count(result.in_grace, 'subscription')}.")
    for aside in result.set_aside:
        warn(f"Not billed: {aside.subscription} ({aside.why}). {plain(aside.reason)}")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
