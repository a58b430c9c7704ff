"""`onerater invoices` and `onerater numbering`."""

from typing import Annotated

import typer

from onerater.billing.preview import as_unnumbered
from onerater.changes.charges import OneOffInvoice, issue_one_off_invoice
from onerater.cli.frame import AsJson, Preview, command, given, open_engine
from onerater.cli.output import print_fields, print_json, print_list, print_table, say
from onerater.cli.previews import Confirm, run
from onerater.core.inputs import parse_input
from onerater.documents.model import DocumentKind
from onerater.errors import InvalidInputError
from onerater.invoices.line_views import LineView
from onerater.invoices.numbering import NewSeries, list_series, start_series
from onerater.invoices.store.invoices import InvoiceFilter, InvoiceStatus
from onerater.invoices.views import Amounts, all_invoices, get_invoice, invoice_summaries
from onerater.rating.raters import Rater

_TOTALS = ("subtotal", "discount", "tax", "total", "amount_due")
_SERIES_FIELDS = ["kind", "prefix", "digits", "first", "next", "is_current"]


@command("invoices list")
def list_(
    subscription: str | None = None,
    customer: str | None = None,
    issuer: Rater | None = None,
    status: InvoiceStatus | None = None,
    kind: DocumentKind | None = None,
    overdue: Annotated[bool, typer.Option("--overdue")] = False,
    disputed: Annotated[bool, typer.Option("--disputed")] = False,
    issued_from: Annotated[str | None, typer.Option(metavar="DATE")] = None,
    issued_before: Annotated[str | None, typer.Option(metavar="DATE")] = None,
    search: Annotated[str | None, typer.Option(help="Part of a number or customer.")] = None,
    as_json: AsJson = False,
) -> None:
    """List invoices and credit notes of both issuers, oldest first."""
    options = given(subscription=subscription, customer=customer, issuer=issuer, status=status)
    options |= given(kind=kind, overdue=overdue, disputed=disputed, search=search)
    options |= given(issued_from=issued_from, issued_before=issued_before)
    engine, which = open_engine(), parse_input(InvoiceFilter, options)
    if as_json:
        print_json(all_invoices(engine, which))
        return
    print_table(
        ["Number", "Issued", "Issuer", "Customer", "Status", "Total", "Due", "Currency"],
        invoice_summaries(engine, which),
        right=["Total", "Due"],
        empty="No invoices.",
    )


@command("invoices show")
def show(number: str, as_json: AsJson = False) -> None:
    """Show one invoice, with the rater beside each line."""
    print_invoice(get_invoice(open_engine(), number), as_json)


@command("invoices create")
def create(
    customer: str,
    currency: Annotated[str, typer.Option()],
    description: Annotated[list[str], typer.Option(help="Repeat it for each line.")],
    unit_price: Annotated[list[str], typer.Option(help="Net of tax; one for each line.")],
    quantity: Annotated[list[str] | None, typer.Option(help="One for each line, or none.")] = None,
    po_number: str | None = None,
    note: str | None = None,
    separate: Annotated[
        bool, typer.Option("--separate", help="It is not the credited invoice of the same amount.")
    ] = False,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Issue a one-off invoice, outside any subscription."""
    quantity = quantity or ["1"] * len(description)
    if not len(description) == len(unit_price) == len(quantity):
        raise InvalidInputError(
            "Give each --description its --unit-price, and a --quantity for all lines or none."
        )
    lines = [
        {"description": text, "unit_price": price, "quantity": count}
        for text, price, count in zip(description, unit_price, quantity, strict=True)
    ]
    fields = given(customer=customer, currency=currency, po_number=po_number, note=note)
    request = parse_input(OneOffInvoice, {**fields, "lines": lines, "separate": separate})
    invoice = run(lambda engine: issue_one_off_invoice(engine, request), preview, confirm)
    print_invoice(as_unnumbered(invoice, invoice.issued_at) if preview else invoice, as_json)


@command("numbering list")
def list_numbering(as_json: AsJson = False) -> None:
    """List the number series."""
    print_list(list_series(open_engine()), _SERIES_FIELDS, as_json)


@command("numbering start")
def start_numbering(
    prefix: Annotated[str, typer.Option(help="As in INV-2026-.")],
    next: Annotated[int, typer.Option(help="The first number to issue.")] = 1,
    digits: int = 6,
    kind: DocumentKind = "invoice",
    as_json: AsJson = False,
) -> None:
    """Start a new series, for instance to continue an old system's numbers."""
    series = parse_input(NewSeries, given(prefix=prefix, next=next, digits=digits, kind=kind))
    print_list(start_series(open_engine(), series), _SERIES_FIELDS, as_json)


def print_invoice(invoice: Amounts, as_json: bool = False) -> None:
    """Prints an issued invoice or a preview."""
    if as_json:
        print_json(invoice)
        return
    fields = dict(invoice)
    totals = {name: fields.pop(name) for name in _TOTALS if name in fields}
    if not totals.get("discount", "").strip("0."):
        totals.pop("discount", None)
    lines, taxes, given_back = (fields.pop(name, []) for name in ("lines", "taxes", "given_back"))
    fields.pop("issued_with", None)
    print_fields({"number": "(preview; not issued)"} | fields)
    say()
    rows = [
        (
            line.description + _what_it_corrects(line),
            line.rater,
            line.period_start,
            line.period_end,
            line.quantity,
            line.amount,
        )
        for line in lines
    ]
    for name, amount in totals.items():
        if name == "tax" and len(taxes) > 1:
            rows += [("", "", "", "", f"Tax, {t.percent}% of {t.net}", t.tax) for t in taxes]
        else:
            rows.append(("", "", "", "", name.replace("_", " ").capitalize(), amount))
    headings = ["Line", "Rater", "From", "To", "Quantity", invoice.currency]
    print_table(headings, rows, right=headings[-2:])
    if given_back:
        say()
        given = [(each.document, each.line, each.amount, each.tax) for each in given_back]
        print_table(["Given back on", "Of line", "Net", "Tax"], given, right=["Net", "Tax"])


def _what_it_corrects(line: LineView) -> str:
    numbers = dict.fromkeys(each.invoice for each in line.corrects if each.invoice)
    return f", corrects {', '.join(numbers)}" if numbers and line.type != "credit" else ""
