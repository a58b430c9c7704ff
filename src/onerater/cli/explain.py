"""`onerater explain`."""

from decimal import Decimal
from math import ceil
from pathlib import Path
from typing import Annotated

import typer

from onerater.cli.frame import AsJson, command, exit_with_findings, open_engine
from onerater.cli.output import plain, print_json, print_table, say, warn
from onerater.explain import events_csv, explain_invoice, explain_line
from onerater.explain.views import LineExplanation, Usage
from onerater.journal.views import JournalRowView

_BARS = "·▁▂▃▄▅▆▇█"
_DAYS_PER_ROW = 62


@command("explain")
def explain(
    number: str,
    line: Annotated[int | None, typer.Option(metavar="N", help="Only this line.")] = None,
    events: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the events behind it as CSV.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Trace each line to its rater, price, tiers and events, and work it out again.

    Exits 1 if a line does not agree.
    """
    engine = open_engine()
    result = explain_invoice(engine, number) if line is None else explain_line(engine, number, line)
    if as_json:
        print_json(result)
    elif isinstance(result, LineExplanation):
        _print_line(result)
    else:
        invoice = result.invoice
        say(
            f"{plain(invoice.number)} to {plain(invoice.customer_name)}, issued by "
            f"{invoice.issuer}: {invoice.total} {invoice.currency}, of which {invoice.tax} is tax."
        )
        for explanation in result.lines:
            say()
            _print_line(explanation)
        _print_journal(result.journal)
    if events:
        chunks = events_csv(engine, number, line)
        with events.open("w", encoding="utf-8", newline="") as file:
            file.writelines(chunks)
        warn(f"Wrote the events to {events}.")
    if result.agrees is False:
        exit_with_findings()


def _print_line(explanation: LineExplanation) -> None:
    line, price = explanation.line, explanation.price
    say(
        f"Line {line.position}: {plain(line.description)}, {line.amount} {explanation.currency} "
        f"(rater: {line.rater})"
    )
    for sentence in (explanation.rated_by, *explanation.summary, *([price.text] if price else [])):
        say(f"  {plain(sentence)}")
    if explanation.steps:
        rows = [("", step.label, step.calculation, step.amount) for step in explanation.steps]
        print_table(["", "Step", "Calculation", "Amount"], rows, right=["Amount"])
    if explanation.usage:
        _print_chart(explanation.usage)
    for moment in explanation.timeline:
        say(f"  {plain(moment.at):20}  {plain(moment.text)}")
    say(f"  {plain(explanation.verdict)}")
    if explanation.standing and explanation.standing.text:
        say(f"  {explanation.standing.text}")


def _print_journal(journal: list[JournalRowView]) -> None:
    if journal:
        say()
        rows = [(r.date, r.entry, r.kind, r.debit, r.credit, r.amount, r.product) for r in journal]
        headers = ["Posted", "Entry", "Kind", "Debit", "Credit", "Amount", "Product"]
        print_table(headers, rows, right=["Amount"])


def _print_chart(usage: Usage) -> None:
    highest = max(usage.daily, key=lambda day: Decimal(day.quantity))
    if not (top := Decimal(highest.quantity)):
        return
    say(f"  By day in {usage.timezone}; the highest is {highest.quantity} on {highest.date}:")
    for first in range(0, len(usage.daily), _DAYS_PER_ROW):
        days = usage.daily[first : first + _DAYS_PER_ROW]
        bars = "".join(_BARS[ceil(Decimal(day.quantity) * (len(_BARS) - 1) / top)] for day in days)
        say(f"  {days[0].date} {bars} {days[-1].date}")
