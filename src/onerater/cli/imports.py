"""`onerater import`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from onerater.cli.frame import AsJson, Preview, command, exit_with_findings, open_engine
from onerater.cli.output import print_json, progress, say, warn
from onerater.cli.previews import Confirm, run
from onerater.core.transactions import Kind
from onerater.imports.invoices import import_invoices
from onerater.imports.reports import Progress, Report, RowsReport
from onerater.imports.subscriptions import import_subscriptions
from onerater.imports.usage import import_usage
from onerater.spreadsheets import DateOrder, DecimalMark

Order = Annotated[DateOrder | None, typer.Option(help="How to read a date like 03/04/2026.")]
Mark = Annotated[DecimalMark | None, typer.Option(help="How to read a number like 1.234.")]


@command("import subscriptions")
def subscriptions(
    file: Path,
    dry_run: Preview = False,
    confirm: Confirm = None,
    date_order: Order = None,
    decimal_mark: Mark = None,
    as_json: AsJson = False,
) -> None:
    """Create subscriptions and their customers from CSV. Raises no invoice.

    Columns: id, customer, plan, seats, start. Optional: billed_through, usage_from, trial_days,
    po_number, name, email, street, city, postcode, country, timezone, vat_id, tax_category,
    tax_percent, tax_exemption_reason, payment_terms_days, einvoice_format, buyer_reference,
    electronic_address, legal_id, language, cc, debtor_number.
    """
    with _bar() as on_progress:
        report = run(
            lambda engine: import_subscriptions(
                engine, file, date_order=date_order, decimal_mark=decimal_mark, progress=on_progress
            ),
            dry_run,
            confirm,
            Kind.REPEATABLE,
        )
    summary = f"{_rows('Subscriptions', report)} New customers: {report.customers_created}."
    _finish(report, summary, as_json)


@command("import usage")
def usage(
    file: Path, date_order: Order = None, decimal_mark: Mark = None, as_json: AsJson = False
) -> None:
    """Record usage events from CSV or JSON Lines.

    Fields: id, customer, meter, time. Optional: value, subscription, properties.
    In CSV, each property is a column such as properties.country.
    """
    with _bar() as on_progress:
        report = import_usage(
            open_engine(),
            file,
            date_order=date_order,
            decimal_mark=decimal_mark,
            progress=on_progress,
        )
    summary = (
        f"Events: {report.accepted} accepted, {report.duplicate} duplicate,"
        f" {report.parked} parked, {report.rejected_count} rejected."
    )
    if report.parked:
        summary += "\nTo see what the parked events wait for: onerater usage parked"
    _finish(report, summary, as_json)


@command("import invoices")
def invoices(
    file: Path,
    dry_run: Preview = False,
    confirm: Confirm = None,
    date_order: Order = None,
    decimal_mark: Mark = None,
    as_json: AsJson = False,
) -> None:
    """Enter an earlier system's open invoices from CSV, so that their payments match.

    Columns: number, customer, currency, total. Optional: tax, amount_due, issue_date, due_date,
    reference, po_number.
    """
    with _bar() as on_progress:
        report = run(
            lambda engine: import_invoices(
                engine, file, date_order=date_order, decimal_mark=decimal_mark, progress=on_progress
            ),
            dry_run,
            confirm,
            Kind.REPEATABLE,
        )
    _finish(report, _rows("Invoices", report), as_json)


@contextmanager
def _bar() -> Iterator[Progress]:
    """Shows a progress bar from the first report on, when the number of rows is known."""
    with ExitStack() as stack:
        advance, shown = None, 0

        def show(done: int, total: int) -> None:
            nonlocal advance, shown
            advance = advance or stack.enter_context(progress("Importing", total))
            advance(done - shown)
            shown = done

        yield show


def _rows(what: str, report: RowsReport) -> str:
    return (
        f"{'Dry run; nothing was stored. ' if report.dry_run else ''}{what}: {report.created} new,"
        f" {report.unchanged} unchanged, {report.rejected_count} refused."
    )


def _finish(report: Report, summary: str, as_json: bool) -> None:
    if report.unknown_columns:
        warn(f"These columns were not read: {', '.join(map(repr, report.unknown_columns))}.")
    for row in report.rejected:
        warn(f"Line {row.line}{f' ({row.id!r})' if row.id else ''}: {row.reason}")
    if unlisted := report.rejected_count - len(report.rejected):
        warn(f"... and {unlisted} more.")
    if as_json:
        print_json(report)
    else:
        say(summary)
    if report.rejected_count:
        exit_with_findings()
