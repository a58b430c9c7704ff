"""The PDF of an invoice or credit note: rendered when first needed, then kept for good."""

from dataclasses import replace

from pydantic import BaseModel, Field

from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.documents.requirements import in_words, missing_details
from onerater.errors import RefusedError, TooLargeError, UnavailableError
from onerater.findings.store.findings import Finding, clear_finding, open_findings
from onerater.invoices.document import invoice_document, seller_at_issue
from onerater.invoices.store.invoice_lines import length_of_descriptions
from onerater.invoices.store.invoice_pdfs import find_pdf, store_pdf
from onerater.invoices.store.invoices import Invoice, find_invoice

LINES_MAX = 5_000
CHARACTERS_MAX = 600_000

_FINDING = "pdf_failed"
_SPLIT_IT = "The invoice stands. To send it, credit it and bill its lines on several invoices."


class Shortcomings(BaseModel):
    missing: list[str] = Field(description="Required details that it lacks, as `customer.city`.")
    why_no_xml: list[str] = Field(description="Empty if it can be an EN 16931 e-invoice.")

    @property
    def sentences(self) -> list[str]:
        lacks = [f"It lacks {in_words(self.missing)}."] if self.missing else []
        no_xml = " ".join(["Its PDF has no e-invoice (XML).", *self.why_no_xml])
        return [*lacks, no_xml] if self.why_no_xml else lacks


def invoice_pdf(engine: Engine, number: str) -> bytes:
    """Returns its PDF: the same bytes every time, whatever has been paid or changed since."""
    with engine.db.connection() as connection:
        return stored_pdf(connection, engine, find_invoice(connection, number))


def document_shortcomings(engine: Engine, number: str) -> Shortcomings:
    """Says what keeps one of our documents from being a complete invoice, or an e-invoice."""
    from onerater.documents.einvoice import missing_for_einvoice  # Slow to load.

    with engine.db.connection() as connection:
        invoice = find_invoice(connection, number)
        refuse_unless_issued_here(invoice)
        seller = seller_at_issue(connection, invoice)
        plain = replace(invoice_document(connection, invoice), einvoice_format="factur-x")
        why_no_xml = missing_for_einvoice(plain)
    missing = missing_details(seller, invoice.customer, invoice.buyer, invoice.tax)
    return Shortcomings(missing=missing, why_no_xml=why_no_xml)


def pdf_file_name(number: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else "-" for c in number) + ".pdf"


def stored_pdf(connection: Connection, engine: Engine, invoice: Invoice) -> bytes:
    """Returns its PDF, rendering it the first time. That is slow: call it outside a transaction."""
    refuse_unless_issued_here(invoice)
    if stored := find_pdf(connection, invoice.id):
        return stored
    content = _render(connection, engine, invoice)
    with connection.transaction():
        store_pdf(connection, invoice.id, content, engine.now())
        clear_finding(connection, engine.now(), _FINDING, invoice.number)
    # Read back, as another process may have stored its copy first.
    stored = find_pdf(connection, invoice.id)
    assert stored is not None
    return stored


def refuse_unless_issued_here(invoice: Invoice) -> None:
    if invoice.issuer == "stripe":
        where = invoice.stripe_url or f"{invoice.stripe_id} in Stripe's dashboard"
        raise RefusedError(f"Stripe issued {invoice.number}, and renders and sends it: see {where}")
    if invoice.series is None or invoice.catalog_version is None:
        raise RefusedError(
            f"{invoice.number} was imported, so only its totals are here: use the original."
        )


def _render(connection: Connection, engine: Engine, invoice: Invoice) -> bytes:
    from onerater.documents import render  # The typesetter is slow to load.

    def failure(why: str, remedy: str) -> UnavailableError:
        cause = f"The PDF of {invoice.number} could not be made: {why}"
        finding = Finding(_FINDING, invoice.number, cause, remedy, invoice.customer)
        open_findings(connection, engine.now(), [finding])
        return UnavailableError(cause)

    characters = length_of_descriptions(connection, invoice.id)
    if invoice.line_count > LINES_MAX or characters > CHARACTERS_MAX:
        raise failure(
            f"a PDF takes up to {LINES_MAX:,} lines, with {CHARACTERS_MAX:,} characters in all.",
            _SPLIT_IT,
        )
    document = invoice_document(connection, invoice)
    try:
        return render.render_pdf(document)
    except TooLargeError as error:
        raise failure(str(error), _SPLIT_IT) from None
    except Exception as error:  # The typesetter's and the XML writer's errors share no base class.
        remedy = f"The invoice stands. Try again with: onerater invoices pdf {invoice.number}"
        raise failure(str(error)[:300], remedy) from error
