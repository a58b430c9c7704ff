"""The commands that save e-invoices, for an access point."""

from pathlib import Path
from typing import Annotated

import typer

from onerater.catalog.identifiers import einvoice_format
from onerater.cli.frame import AsJson, command, given, open_engine
from onerater.cli.output import print_json, say, warn
from onerater.core.inputs import parse_input
from onerater.findings.wording import counted
from onerater.invoices.einvoice_archive import LEFT_OUT, write_archive
from onerater.invoices.einvoices import invoice_einvoice
from onerater.invoices.pdfs import document_shortcomings
from onerater.reports.einvoices import EinvoiceQuery

_DATE = "YYYY-MM-DD"
_FORMATS = "factur-x|factur-x-fr|xrechnung|peppol"
_Output = Annotated[Path | None, typer.Option("--output", "-o", help="The file to write.")]


@command("invoices einvoice")
def one(
    number: str,
    format: Annotated[
        str | None, typer.Option(metavar=_FORMATS, help="Its buyer's by default.")
    ] = None,
    output: _Output = None,
) -> None:
    """Save the e-invoice of an invoice or credit note, and print the file's name."""
    engine = open_engine()
    einvoice = invoice_einvoice(engine, number, einvoice_format(format) if format else None)
    path = output or Path(einvoice.file_name)
    path.write_bytes(einvoice.content)
    say(str(path))
    for sentence in document_shortcomings(engine, number).sentences:
        warn(f"Warning about {number}: {sentence}")


@command("invoices einvoices")
def of_a_period(
    first: Annotated[
        str | None,
        typer.Option("--from", metavar=_DATE, help="By default, the first of the month."),
    ] = None,
    to: Annotated[str | None, typer.Option(metavar=_DATE, help="Today by default.")] = None,
    format: Annotated[
        str | None, typer.Option(metavar=_FORMATS, help="Only those whose buyers get this.")
    ] = None,
    customer: str | None = None,
    output: _Output = None,
    as_json: AsJson = False,
) -> None:
    """Save the e-invoices of a period as a zip file. Exits with 1 if any is left out."""
    engine = open_engine()
    asked = given(first_day=first, last_day=to, format=format, customer=customer)
    which = parse_input(EinvoiceQuery, asked).selection(engine)
    path = output or Path(which.file_name)
    # Under another name until it is whole, as a short archive would pass for a complete one.
    partial = path.with_name(f"{path.name}.part")
    with partial.open("wb") as file:
        archived = write_archive(engine, which, file)
    partial.replace(path)
    if as_json:
        print_json({"file": str(path), **dict(archived)})
    else:
        say(f"{path}: {counted(sum(archived.files.values()), 'e-invoice')}.")
    if archived.left_out:
        warn(f"Left out: {counted(archived.left_out, 'document')}. {LEFT_OUT} in it says why.")
        raise typer.Exit(1)
