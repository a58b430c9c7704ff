"""`onerater journal`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from onerater.cli.frame import AsJson, command, exit_with_findings, given, open_engine
from onerater.cli.output import print_json, print_list, say, warn
from onerater.core.inputs import parse_input
from onerater.exports.journal import ExportQuery, export_journal
from onerater.exports.spans import ChartedDays
from onerater.exports.trial_balance import Balances, trial_balance

_DATE = "YYYY-MM-DD"
_From = Annotated[
    str | None, typer.Option("--from", metavar=_DATE, help="By default, the first of the month.")
]
_To = Annotated[str | None, typer.Option(metavar=_DATE, help="It counts too. Today by default.")]
_LatestChart = Annotated[
    bool,
    typer.Option(
        "--latest-chart", help="Use today's accounts and debtor numbers for closed days too."
    ),
]


@command("journal export")
def export(
    first: _From = None,
    to: _To = None,
    format: Annotated[str, typer.Option(metavar="csv|datev|xero|beancount")] = "csv",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A file or a folder. By default it is printed."),
    ] = None,
    latest_chart: _LatestChart = False,
) -> None:
    """Export the journal for an accountant. Exits with 1 if any entry is left out."""
    asked = given(first_day=first, last_day=to, format=format, latest_chart=latest_chart)
    engine, query = open_engine(), parse_input(ExportQuery, asked)
    if output is None:
        exported = export_journal(engine, query, sys.stdout.buffer)
    else:
        # Under another name until it is whole, as a short file would pass for a complete one.
        partial = output / "journal.part" if output.is_dir() else Path(f"{output}.part")
        try:
            with partial.open("wb") as file:
                exported = export_journal(engine, query, file)
            say(str(partial.replace(output / exported.file_name if output.is_dir() else output)))
        finally:
            partial.unlink(missing_ok=True)
    if exported.files > 1:
        warn(f"This is a zip of {exported.files} files, as one cannot take it all.")
    for sentence in exported.warnings:
        warn(sentence)
    if not exported.is_complete:
        exit_with_findings()


@command("journal balance")
def balance(
    first: _From = None, to: _To = None, latest_chart: _LatestChart = False, as_json: AsJson = False
) -> None:
    """Show the trial balance, in the accounting currency."""
    asked = given(first_day=first, last_day=to, latest_chart=latest_chart)
    found = trial_balance(open_engine(), parse_input(ChartedDays, asked))
    if as_json:
        print_json(found)
        return
    say(f"{found.first_day} to {found.last_day}, in {found.currency}")
    is_mapped = any(row.account != row.default_account for row in found.rows)
    names = ["account", "default_account"] if is_mapped else ["account"]
    money = list(Balances.model_fields)
    print_list(found.rows, names + money, False, right=money, empty="Nothing is posted.")
    for sentence in found.warnings:
        warn(sentence)
