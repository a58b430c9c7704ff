"""The e-invoice of a document: written when first needed and possible, then kept for good."""

from dataclasses import replace
from typing import NamedTuple

from pydantic import BaseModel, Field

from onerater.catalog.identifiers import FORMAT_NAMES, IN_A_PDF, EinvoiceFormat
from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.documents.einvoice_france import NO_VAT_IN_EUROS
from onerater.documents.model import Document
from onerater.errors import RefusedError
from onerater.findings.wording import command
from onerater.invoices.document import invoice_document, seller_at_issue
from onerater.invoices.parties import Parties, how_to_supply, parties_of, with_later_details
from onerater.invoices.pdfs import pdf_file_name, refuse_unless_issued_here, stored_pdf
from onerater.invoices.store.einvoices import find_einvoice, has_einvoice, store_einvoice
from onerater.invoices.store.invoices import Invoice, find_invoice
from onerater.subscriptions.store.customers import load_customer


class Einvoice(NamedTuple):
    format: EinvoiceFormat
    file_name: str
    content: bytes

    @property
    def media_type(self) -> str:
        return "application/pdf" if self.format in IN_A_PDF else "application/xml"


class EinvoiceStatus(BaseModel):
    format: EinvoiceFormat = Field(description="The one that its buyer gets.")
    problems: list[str] = Field(description="Why there is no file in it. Empty if there is.")
    awaits_details: bool = Field(default=False, description="Supplying them is all that it takes.")
    remedy: str | None = None

    @property
    def name(self) -> str:
        return FORMAT_NAMES[self.format]


class NoEinvoiceError(RefusedError):
    """The document cannot be written in the format."""

    def __init__(self, number: str, status: EinvoiceStatus) -> None:
        reasons = " ".join(status.problems)
        super().__init__(f"{number} cannot be {status.name}. {reasons} {status.remedy}")
        self.status = status


def invoice_einvoice(engine: Engine, number: str, format: EinvoiceFormat | None = None) -> Einvoice:
    """Returns its e-invoice, by default in its buyer's format: the same bytes every time."""
    with engine.db.connection() as connection:
        invoice = find_invoice(connection, number)
        parties = parties_today(connection, invoice, format)
        return stored_einvoice(connection, engine, invoice, parties)


def einvoice_status(engine: Engine, number: str) -> EinvoiceStatus:
    """Says which format the document's buyer gets, and what keeps us from writing it."""
    with engine.db.connection() as connection:
        invoice = find_invoice(connection, number)
        parties = parties_today(connection, invoice)
        if has_einvoice(connection, invoice.id, parties.einvoice_format):
            return EinvoiceStatus(format=parties.einvoice_format, problems=[])
        return _status(connection, invoice, _document(connection, invoice, parties), parties)


def possible_formats(engine: Engine, number: str) -> list[EinvoiceFormat]:
    """Lists the formats in which the document can be written now."""
    with engine.db.connection() as connection:
        invoice = find_invoice(connection, number)
        today, document = parties_today(connection, invoice), invoice_document(connection, invoice)
        choices = [today._replace(einvoice_format=format) for format in FORMAT_NAMES]
        return [
            each.einvoice_format
            for each in choices
            if not _status(connection, invoice, replace(document, **each._asdict()), each).problems
        ]


def einvoice_to_mail(connection: Connection, engine: Engine, invoice: Invoice) -> Einvoice | None:
    """Returns its XRechnung, the one format that goes by mail beside the PDF, if it has one.

    Raises `NoEinvoiceError` while that only awaits details, so that the mail waits for them.
    """
    parties = parties_today(connection, invoice)
    if parties.einvoice_format != "xrechnung":
        return None
    try:
        return stored_einvoice(connection, engine, invoice, parties)
    except NoEinvoiceError as error:
        if error.status.awaits_details:
            raise
        return None


def goes_by_a_network(connection: Connection, invoice: Invoice) -> bool:
    """Tells whether its buyer gets it from an access point, so that a mail brings only a copy."""
    return parties_today(connection, invoice).einvoice_format in ("peppol", "factur-x-fr")


def parties_today(
    connection: Connection, invoice: Invoice, format: EinvoiceFormat | None = None
) -> Parties:
    """Returns its parties as at issue, with the details that were supplied since."""
    refuse_unless_issued_here(invoice)
    at_issue = parties_of(seller_at_issue(connection, invoice), invoice.customer, invoice.buyer)
    customer = load_customer(connection, invoice.customer)
    return with_later_details(at_issue, load_price_book(connection).seller, customer, format)


def stored_einvoice(
    connection: Connection, engine: Engine, invoice: Invoice, parties: Parties
) -> Einvoice:
    """Returns it, writing it the first time. That may be slow: call it outside a transaction."""
    format = parties.einvoice_format
    content = find_einvoice(connection, invoice.id, format)
    if content is None:
        document = _document(connection, invoice, parties)
        status = _status(connection, invoice, document, parties)
        if status.problems:
            raise NoEinvoiceError(invoice.number, status)
        written = _write(connection, engine, invoice, document)
        store_einvoice(connection, invoice.id, format, written, engine.now())
        # Read back, as another process may have stored its copy first.
        content = find_einvoice(connection, invoice.id, format)
        assert content is not None
    name = pdf_file_name(invoice.number)
    return Einvoice(format, name if format in IN_A_PDF else f"{name[:-4]}.xml", content)


def _document(connection: Connection, invoice: Invoice, parties: Parties) -> Document:
    return replace(invoice_document(connection, invoice), **parties._asdict())


def _status(
    connection: Connection, invoice: Invoice, document: Document, parties: Parties
) -> EinvoiceStatus:
    from onerater.documents.einvoice import objections  # Slow to load.

    lacking, refused = parties.lacking, objections(document)
    steps = [how_to_supply(lacking, invoice.customer)]
    books_currency = seller_at_issue(connection, invoice).books_currency
    missing = [each.sentence for each in lacking]
    if _awaits_a_rate(document, books_currency):
        if books_currency == "EUR":
            refused = [each for each in refused if each != NO_VAT_IN_EUROS]
        missing.append(f"It has no exchange rate to state its VAT in {books_currency}.")
        steps.append(f"Add the rate of its day: `{command('exchange-rates import', 'FILE')}`.")
    status = EinvoiceStatus(format=parties.einvoice_format, problems=[*refused, *missing])
    if not status.problems:
        return status
    can_be_supplied = all(each.can_be_supplied_later for each in lacking)
    status.awaits_details = can_be_supplied and not refused
    if status.awaits_details:
        steps.append("The document need not be issued again.")
    elif document.kind == "invoice":
        reissue = command("invoices reissue", document.number, reason="REASON")
        steps.append(f"If that can be mended, do so, then: `{reissue}`.")
    else:
        steps.append("A credit note is final: enter it at your access point by hand.")
    status.remedy = " ".join(filter(None, steps))
    return status


def _awaits_a_rate(document: Document, books_currency: str) -> bool:
    """An e-invoice is kept for good, so it is not written without its converted VAT."""
    states_vat = document.einvoice_format == "factur-x-fr" or bool(document.tax)
    return states_vat and document.currency != books_currency and not document.accounting_tax


def _write(
    connection: Connection, engine: Engine, invoice: Invoice, document: Document
) -> bytes | None:
    """Returns the file, or None if the document's own PDF is that file."""
    from onerater.documents.einvoice import invoice_xml

    if document.einvoice_format not in IN_A_PDF:
        return invoice_xml(document)
    from onerater.documents import render  # The typesetter is slow to load.

    if render.carries(stored_pdf(connection, engine, invoice), document):
        return None
    return render.render_pdf(document)
