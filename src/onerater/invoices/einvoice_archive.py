"""The e-invoices of a period as one zip file, to hand to an access point."""

from collections import Counter
from collections.abc import Iterator
from datetime import date
from io import StringIO
from typing import IO, NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

from pydantic import BaseModel

from onerater.catalog.identifiers import FORMAT_NAMES, IN_A_PDF, EinvoiceFormat
from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_pairs
from onerater.core.engine import Engine
from onerater.documents.requirements import in_words
from onerater.errors import InvalidInputError, RefusedError, TooLargeError, UnavailableError
from onerater.invoices.einvoices import stored_einvoice
from onerater.invoices.parties import Parties, parties_of, with_later_details
from onerater.invoices.store.invoices import INVOICE, Invoice
from onerater.invoices.withholding import how_to_mend, reasons_to_withhold
from onerater.spreadsheets.writing import write_csv
from onerater.subscriptions.store.customers import load_customers

LEFT_OUT = "left-out.csv"
# So that a download begins before a client gives up waiting.
DOWNLOAD_DOCUMENTS_MAX = 5_000
DOWNLOAD_NEW_PDFS_MAX = 100

_BATCH = 1_000
# Imported invoices were sent by the system that issued them.
_ISSUED = f"""
    SELECT {INVOICE}, EXISTS (SELECT FROM invoice_pdfs WHERE invoice = i.id) AS has_pdf
    FROM invoices i
    WHERE i.issue_date BETWEEN %(first_day)s AND %(last_day)s AND i.id > %(after)s
      AND (%(customer)s::text IS NULL OR i.customer = %(customer)s)
      AND (i.series IS NOT NULL OR (i.issuer = 'stripe' AND i.status <> 'void'))
    ORDER BY i.id LIMIT {_BATCH}
"""


class Selection(NamedTuple):
    first_day: date
    last_day: date
    format: EinvoiceFormat | None = None
    customer: str | None = None

    @property
    def file_name(self) -> str:
        return f"e-invoices-{self.first_day}-{self.last_day}.zip"


class Archived(BaseModel):
    files: dict[EinvoiceFormat, int]
    left_out: int


class _Rendered(NamedTuple):
    has_pdf: bool


class _Selected(NamedTuple):
    invoice: Invoice
    parties: Parties
    has_pdf: bool


def write_archive(engine: Engine, which: Selection, file: IO[bytes]) -> Archived:
    """Writes each document in its buyer's format, one folder to a format.

    Those that cannot be written are listed in `LEFT_OUT`, with the reason.
    """
    files: Counter[EinvoiceFormat] = Counter()
    left_out, paths = [], set()
    with engine.db.connection() as connection, ZipFile(file, "w", ZIP_DEFLATED) as archive:
        for invoice, parties, _ in _selected(connection, which):
            format = parties.einvoice_format
            try:
                _refuse_unless_fit_to_send(connection, invoice, format)
                einvoice = stored_einvoice(connection, engine, invoice, parties)
            except (InvalidInputError, RefusedError, UnavailableError) as error:
                left_out.append((invoice.number, invoice.customer, format, str(error)))
                continue
            path = f"{format}/{einvoice.file_name}"
            if path.lower() in paths:  # The numbers A/1 and A-1 make the same name.
                path = f"{format}/{invoice.id}_{einvoice.file_name}"
            paths.add(path.lower())
            archive.writestr(path, einvoice.content)
            files[format] += 1
        if left_out:
            listing = StringIO(newline="")
            write_csv(listing, ["number", "customer", "format", "reason"], left_out)
            archive.writestr(LEFT_OUT, listing.getvalue().encode("utf-8-sig"))
    return Archived(files=files, left_out=len(left_out))


def refuse_unless_downloadable(engine: Engine, which: Selection) -> None:
    """Refuses a selection that would keep a browser waiting too long."""
    new_pdfs = 0
    with engine.db.connection() as connection:
        for count, (invoice, parties, has_pdf) in enumerate(_selected(connection, which), 1):
            is_pdf = invoice.issuer != "stripe" and parties.einvoice_format in IN_A_PDF
            new_pdfs += is_pdf and not has_pdf
            if count > DOWNLOAD_DOCUMENTS_MAX or new_pdfs > DOWNLOAD_NEW_PDFS_MAX:
                raise TooLargeError(
                    f"A download takes up to {DOWNLOAD_DOCUMENTS_MAX:,} documents, of which "
                    f"{DOWNLOAD_NEW_PDFS_MAX} may be PDFs that were never made before. Choose "
                    "fewer days, a format or a customer, or run `onerater invoices einvoices`."
                )


def _refuse_unless_fit_to_send(
    connection: Connection, invoice: Invoice, format: EinvoiceFormat
) -> None:
    if invoice.issuer == "stripe":
        raise RefusedError(f"Stripe issued it, and not as {FORMAT_NAMES[format]}.")
    # What is kept back from the mail must not reach the customer by this way either.
    if missing := reasons_to_withhold(connection, [invoice.id]).get(invoice.id):
        number = invoice.number if invoice.kind == "invoice" else None
        remedy = how_to_mend(missing, invoice.customer, number)
        raise RefusedError(f"It lacks {in_words(missing)}. {remedy}")


def _selected(connection: Connection, which: Selection) -> Iterator[_Selected]:
    book, after = load_price_book(connection), 0
    while rows := fetch_pairs(
        connection, Invoice, _Rendered, _ISSUED, which._asdict() | {"after": after}
    ):
        customers = load_customers(connection, {invoice.customer for invoice, _ in rows})
        for invoice, (has_pdf,) in rows:
            seller = book.versions[invoice.catalog_version or book.version].catalog.seller
            at_issue = parties_of(seller, invoice.customer, invoice.buyer)
            parties = with_later_details(at_issue, book.seller, customers[invoice.customer])
            # Stripe's are worth listing only where the buyer expects a national format.
            is_listed = invoice.issuer != "stripe" or parties.einvoice_format != "factur-x"
            if is_listed and which.format in (None, parties.einvoice_format):
                yield _Selected(invoice, parties, has_pdf)
        after = rows[-1][0].id
