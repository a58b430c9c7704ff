"""`onerater reports`."""

import sys
from itertools import chain
from typing import Annotated, Any

import typer

from onerater.cli.frame import AsJson, command, given, open_engine
from onerater.cli.output import print_json, print_list, say
from onerater.core.inputs import parse_input
from onerater.reports.ageing import stream_ageing
from onerater.reports.report import AsOf, Between, StreamedReport
from onerater.reports.roll_forward import roll_forward
from onerater.reports.tax import tax_report
from onerater.reports.unbilled import stream_unbilled_usage

_DATE = "YYYY-MM-DD"
_AsOf = Annotated[str | None, typer.Option(metavar=_DATE, help="The end of this day, or today.")]
_From = Annotated[
    str | None, typer.Option("--from", metavar=_DATE, help="By default, the first of the month.")
]
_To = Annotated[str | None, typer.Option(metavar=_DATE, help="It counts too. Today by default.")]
_TotalsOnly = Annotated[bool, typer.Option("--totals-only")]
_AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
_TEXT = {"currency", "customer", "name", "subscription", "issuer", "country", "category", "on_hold"}


@command("reports ageing")
def ageing_(
    as_of: _AsOf = None,
    totals_only: _TotalsOnly = False,
    as_csv: _AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """Who owes what, by how long it is overdue."""
    when = parse_input(AsOf, given(as_of=as_of, totals_only=totals_only))
    _print_report(stream_ageing(open_engine(), when), as_csv, as_json)


@command("reports tax")
def tax(
    first: _From = None, to: _To = None, as_csv: _AsCsv = False, as_json: AsJson = False
) -> None:
    """Tax charged, by country and rate."""
    between = parse_input(Between, given(first_day=first, last_day=to))
    _print_report(tax_report(open_engine(), between).streamed(), as_csv, as_json)


@command("reports unbilled")
def unbilled(
    as_of: _AsOf = None,
    totals_only: _TotalsOnly = False,
    as_csv: _AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """Usage that is on no invoice yet, net of tax."""
    when = parse_input(AsOf, given(as_of=as_of, totals_only=totals_only))
    _print_report(stream_unbilled_usage(open_engine(), when), as_csv, as_json)


@command("reports roll-forward")
def roll_forward_(
    first: _From = None, to: _To = None, as_csv: _AsCsv = False, as_json: AsJson = False
) -> None:
    """Receivables from opening to closing balance."""
    between = parse_input(Between, given(first_day=first, last_day=to))
    _print_report(roll_forward(open_engine(), between).streamed(), as_csv, as_json)


def _print_report(report: StreamedReport[Any], as_csv: bool, as_json: bool) -> None:
    if as_json:
        print_json(report.days(), rows=report.rows, totals=iter(report.totals))
    elif as_csv:
        report.write_csv(sys.stdout)
    else:
        say(f"{f'{report.first_day} to' if report.first_day else 'As of'} {report.last_day}")
        totals = (
            row.model_copy(update={"currency": f"All {row.currency}"}) for row in report.totals
        )
        rows, columns = chain(report.rows, totals), report.columns()
        print_list(rows, columns, as_json=False, right=set(columns) - _TEXT)
