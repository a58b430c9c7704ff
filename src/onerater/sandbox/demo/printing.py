"""The demo's outcome, for a terminal of 80 columns."""

from datetime import datetime
from decimal import Decimal

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from onerater.findings.wording import counted
from onerater.invoices.views import InvoiceView
from onerater.sandbox.demo.outcome import Outcome, Total
from onerater.subscriptions.calendar import INSTANT

_WIDTH_MAX = 88
_RATER_STYLES = {"stripe": "magenta", "onerater": "cyan"}


def print_outcome(outcome: Outcome) -> None:
    console = Console(markup=False, highlight=False)
    console.width = min(console.width, _WIDTH_MAX)

    def section(title: str, table: Table) -> None:
        console.print(Text(f"\n{title}", "bold"))
        console.print(Padding(table, (0, 0, 0, 2)))

    diary = Table.grid(Column(style="dim", justify="right", no_wrap=True), Column(), padding=(0, 2))
    for happening in outcome.happenings:
        diary.add_row(_day(happening.at), happening.text)
    span = f"{_day(outcome.start)} to {_day(outcome.end)} {outcome.end.year}"
    section(f"Example Mail GmbH, {span}, against a Stripe simulator", diary)
    for whose, invoice in (("Stripe's", outcome.stripe_invoice), ("Our", outcome.our_invoice)):
        title = f"{whose} invoice {invoice.number} to {invoice.customer_name}, {invoice.status}"
        section(title, _invoice_table(invoice))
    section("Totals, read back", _totals_table(outcome.totals))
    console.print()
    console.print(_verdict(outcome))
    console.print(f"Our invoice as a PDF: {outcome.pdf}", soft_wrap=True)


def _table(*columns: Column | str) -> Table:
    return Table(
        *columns,
        box=box.HORIZONTALS,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        expand=True,
        header_style="dim",
        border_style="dim",
    )


def _invoice_table(invoice: InvoiceView) -> Table:
    table = _table(
        Column("Rated by", no_wrap=True),
        Column("Line", ratio=1),
        Column("Period", no_wrap=True),
        Column("Quantity", justify="right"),
        Column(invoice.currency, justify="right", no_wrap=True),
    )
    for line in invoice.lines:
        start, end = line.period_start, line.period_end
        table.add_row(
            Text(line.rater, _RATER_STYLES[line.rater]),
            line.description.removesuffix(f": {line.quantity}"),
            f"{_day(start)} - {_day(end - INSTANT)}" if start and end else "",
            f"{round(Decimal(line.quantity), 1):,}".removesuffix(".0"),
            f"{Decimal(line.amount):,}",
        )
    table.add_section()
    table.add_row("", "Tax", "", "", f"{Decimal(invoice.tax):,}")
    table.add_row("", "Total", "", "", f"{Decimal(invoice.total):,}", style="bold")
    return table


def _totals_table(totals: list[Total]) -> Table:
    table = _table(
        Column("", ratio=1),
        Column("Database", justify="right"),
        Column("Witness", justify="right"),
        "",
    )
    for total in totals:
        mark = Text(total.witness or "", "green") if total.agrees else Text("DIFFERS", "bold red")
        witnessed = "" if total.witnessed is None else f"{total.witnessed:,}"
        table.add_row(total.what, f"{total.database:,}", witnessed, mark)
    return table


def _verdict(outcome: Outcome) -> Text:
    report = outcome.audit
    if outcome.passed:
        return Text.assemble(
            ("The audit passed", "bold green"),
            f": {report.checked.invoices} invoices, {report.events.billed:,} events, "
            "nothing billed twice or lost.",
        )
    faults = [finding.cause for finding in report.violations]
    faults += [f"{total.what} differs." for total in outcome.totals if not total.agrees]
    faults += filter(None, [report.stripe_error])
    heading = f"The books are wrong: {counted(len(faults), 'fault')}"
    return Text.assemble((heading, "bold red"), *(f"\n  {fault}" for fault in faults))


def _day(time: datetime) -> str:
    return f"{time.day} {time:%b}"
