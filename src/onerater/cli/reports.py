"""`onerater reports`."""

import sys
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from onerater.cli.frame import AsJson, command, given, open_engine
from onerater.cli.output import print_json, print_list, say
from onerater.core.inputs import parse_input
from onerater.reports.ageing import stream_ageing
from onerater.reports.deferred_revenue import deferred_revenue
from onerater.reports.eu_sales import EuSalesPeriods, eu_sales
from onerater.reports.mrr.movement import mrr_movement
from onerater.reports.report import AsOf, Between, StreamedReport
from onerater.reports.revenue import revenue_report
from onerater.reports.roll_forward import roll_forward
from onerater.reports.statement import CustomerBetween, customer_statement, statement_pdf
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
_TEXT = {
    *("currency", "customer", "name", "subscription", "issuer", "country", "category", "on_hold"),
    *("month", "period", "product", "account", "vat_id", "missing_rate", "date", "kind", "about"),
}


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


@command("reports revenue")
def revenue(
    first: _From = None,
    to: Annotated[
        str | None, typer.Option(metavar=_DATE, help="It counts too. This month's end by default.")
    ] = None,
    as_csv: _AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """Revenue by month and product, from the journal."""
    between = parse_input(Between, given(first_day=first, last_day=to))
    _print_report(revenue_report(open_engine(), between).streamed(), as_csv, as_json)


@command("reports deferred-revenue")
def deferred_revenue_(
    first: _From = None, to: _To = None, as_csv: _AsCsv = False, as_json: AsJson = False
) -> None:
    """What is invoiced and not earned yet, and when it will be."""
    between = parse_input(Between, given(first_day=first, last_day=to))
    _print_report(deferred_revenue(open_engine(), between).streamed(), as_csv, as_json)


@command("reports mrr")
def mrr(
    first: _From = None, to: _To = None, as_csv: _AsCsv = False, as_json: AsJson = False
) -> None:
    """Monthly recurring revenue and churn, by whole calendar months."""
    between = parse_input(Between, given(first_day=first, last_day=to))
    _print_report(mrr_movement(open_engine(), between).streamed(), as_csv, as_json)


@command("reports eu-sales")
def eu_sales_(
    first: _From = None,
    to: _To = None,
    per: Annotated[str, typer.Option(metavar="month|quarter")] = "month",
    as_csv: _AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """Reverse-charge sales to other member states, by VAT ID."""
    periods = parse_input(EuSalesPeriods, given(first_day=first, last_day=to, per=per))
    _print_report(eu_sales(open_engine(), periods), as_csv, as_json)


@command("reports statement")
def statement(
    customer: str,
    first: _From = None,
    to: _To = None,
    pdf: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save it in the customer's language.")
    ] = None,
    as_csv: _AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """A customer's documents and payments, with the running balance."""
    asked = parse_input(CustomerBetween, given(customer=customer, first_day=first, last_day=to))
    if pdf:
        pdf.write_bytes(statement_pdf(open_engine(), asked))
        say(str(pdf))
    else:
        _print_report(customer_statement(open_engine(), asked).streamed(), as_csv, as_json)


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
