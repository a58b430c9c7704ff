"""The PDF of an invoice or credit note: rendered when first needed, then kept for good."""

from datetime import date, datetime
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from onerater.catalog.pricebook import load_price_book
from onerater.db.pool import Connection
from onerater.documents.model import Document, DocumentLine, Party
from onerater.engine import Engine
from onerater.errors import RefusedError, UnavailableError
from onerater.findings.store import Finding, clear_finding, open_findings
from onerater.invoicing.views import find_invoice
from onerater.receivables.ledger import APPLIED_AT_ISSUE
from onerater.subscriptions.calendar import INSTANT

LINES_MAX = 5_000
CHARACTERS_MAX = 600_000

_FINDING = "pdf_failed"
_PARTY_FIELDS = ("name", "street", "city", "postcode", "country", "vat_id", "email")


def invoice_pdf(engine: Engine, number: str) -> bytes:
    """The same bytes every time, whatever has been paid or changed since."""
    with engine.db.connection() as connection:
        return stored_pdf(connection, engine, find_invoice(connection, number))


def pdf_file_name(number: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else "-" for c in number) + ".pdf"


def stored_pdf(connection: Connection, engine: Engine, invoice: Any) -> bytes:
    """`invoice` is a stored row. Rendering is slow, so call this outside any transaction."""
    refuse_unless_issued_here(invoice)
    query = "SELECT content FROM invoice_pdfs WHERE invoice = %s"
    if stored := connection.execute(query, [invoice.id], binary=True).fetchone():
        return bytes(stored.content)
    content = _render(connection, engine, invoice)
    with connection.transaction():
        connection.execute(
            "INSERT INTO invoice_pdfs VALUES (%s, %b, %s) ON CONFLICT DO NOTHING",
            [invoice.id, content, engine.now()],
        )
        clear_finding(connection, engine.now(), _FINDING, invoice.number)
    # Read back, as another process may have stored its copy first.
    [stored] = connection.execute(query, [invoice.id], binary=True)
    return bytes(stored.content)


def refuse_unless_issued_here(invoice: Any) -> None:
    if invoice.issuer == "stripe":
        where = invoice.stripe_url or f"{invoice.stripe_id} in Stripe's dashboard"
        raise RefusedError(f"Stripe issued {invoice.number}, and renders and sends it: see {where}")
    if invoice.series is None or invoice.catalog_version is None:
        raise RefusedError(
            f"{invoice.number} was imported, so only its totals are here: use the original."
        )


def invoice_document(connection: Connection, invoice: Any) -> Document:
    """Everything as it stood at issue."""
    seller = load_price_book(connection).versions[invoice.catalog_version].catalog.seller
    # Periods follow the subscription's zone, which stays when the customer's changes.
    billed_in = connection.execute(
        "SELECT timezone FROM subscriptions WHERE id = %s", [invoice.subscription]
    ).fetchone()
    zone = ZoneInfo(billed_in.timezone if billed_in else "UTC")
    lines = connection.execute(
        "SELECT * FROM invoice_lines WHERE invoice = %s ORDER BY position", [invoice.id]
    ).fetchall()
    credited = connection.execute(
        "SELECT number, issue_date FROM invoices WHERE id = %s", [invoice.credits]
    ).fetchone()
    [(credit_applied,)] = connection.execute(
        "SELECT coalesce(-sum(amount), 0) AS amount FROM ledger_entries"
        " WHERE invoice = %s AND kind = 'credit_applied' AND note = %s AND reverses IS NULL",
        [invoice.id, APPLIED_AT_ISSUE],
    )
    return Document(
        kind=invoice.kind,
        number=invoice.number,
        issue_date=invoice.issue_date,
        due_date=invoice.due_date,
        currency=invoice.currency,
        seller=Party(**{name: getattr(seller, name) for name in _PARTY_FIELDS}),
        buyer=Party(id=invoice.customer, **{n: invoice.buyer.get(n) for n in _PARTY_FIELDS}),
        iban=seller.iban,
        bic=seller.bic,
        tax_category=invoice.tax_category,
        tax_percent=invoice.tax_percent or Decimal(0),
        exemption_reason=invoice.tax_exemption_reason,
        po_number=invoice.po_number,
        note=invoice.note,
        reference=invoice.reference,
        lines=tuple(_document_line(line, zone) for line in lines),
        subtotal=invoice.subtotal,
        tax=invoice.tax,
        total=invoice.total,
        credit_applied=credit_applied,
        amount_due=invoice.total - credit_applied,
        credited_invoice_number=credited.number if credited else None,
        credited_invoice_date=credited.issue_date if credited else None,
    )


def _document_line(line: Any, zone: ZoneInfo) -> DocumentLine:
    def day(instant: datetime | None) -> date | None:
        return instant.astimezone(zone).date() if instant else None

    start, end = line.period_start, line.period_end
    return DocumentLine(
        description=line.description,
        quantity=line.quantity,
        unit_price=line.unit_price,
        amount=line.amount,
        first_day=day(start),
        last_day=day(start and end and max(start, end - INSTANT)),
    )


def _render(connection: Connection, engine: Engine, invoice: Any) -> bytes:
    from onerater.documents import render  # The typesetter is slow to load.

    def failure(why: str, remedy: str) -> UnavailableError:
        cause = f"The PDF of {invoice.number} could not be made: {why}"
        finding = Finding(_FINDING, invoice.number, cause, remedy, invoice.customer)
        open_findings(connection, engine.now(), [finding])
        return UnavailableError(cause)

    [(characters,)] = connection.execute(
        "SELECT sum(length(description)) FROM invoice_lines WHERE invoice = %s", [invoice.id]
    )
    if invoice.line_count > LINES_MAX or characters > CHARACTERS_MAX:
        raise failure(
            f"a PDF takes up to {LINES_MAX:,} lines, with {CHARACTERS_MAX:,} characters in all.",
            "The invoice stands. To send it, credit it and bill its lines on several invoices.",
        )
    document = invoice_document(connection, invoice)
    try:
        return render.render_pdf(document)
    except Exception as error:  # The typesetter's and the XML writer's errors share no base class.
        remedy = f"The invoice stands. Try again with: onerater invoices pdf {invoice.number}"
        raise failure(str(error)[:300], remedy) from error
