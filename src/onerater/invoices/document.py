"""Reads one of our invoices or credit notes from the books, as it stood at issue."""

from collections import defaultdict
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from onerater.catalog.days import Days
from onerater.catalog.model import Seller
from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.documents.model import Document, DocumentLine, EarlierInvoice, Party, TaxTotal
from onerater.invoices.store.invoices import Invoice
from onerater.ledger.store.ledger_entries import APPLIED_AT_ISSUE
from onerater.subscriptions.calendar import INSTANT

_PARTY_FIELDS = ("name", "street", "city", "postcode", "country", "vat_id", "email")

# What was inferred afterwards is not part of the document.
_CORRECTED = """
    SELECT DISTINCT c.position, c.corrected_invoice AS invoice FROM line_corrections c
    WHERE c.invoice = %s AND c.corrected_invoice <> c.invoice AND NOT c.is_inferred ORDER BY 1, 2
"""

# A credit note's entries at issue are all negative. A later move of it begins with a positive one.
_STILL_DUE = """
    SELECT e.invoice, (SELECT total FROM invoices WHERE id = e.invoice) + (
        SELECT sum(amount) FROM ledger_entries WHERE invoice = e.invoice AND id <= e.id) AS due
    FROM ledger_entries e
    WHERE e.credit_note = %s AND e.invoice IS NOT NULL AND NOT EXISTS (
        SELECT FROM ledger_entries WHERE credit_note = e.credit_note AND id <= e.id AND amount > 0)
    ORDER BY e.id
"""


def seller_at_issue(connection: Connection, invoice: Invoice) -> Seller:
    assert invoice.catalog_version is not None, "it was issued here"
    return load_price_book(connection).versions[invoice.catalog_version].catalog.seller


def invoice_document(connection: Connection, invoice: Any) -> Document:
    seller = seller_at_issue(connection, invoice)
    corrected = connection.execute(_CORRECTED, [invoice.id]).fetchall()
    earlier = _earlier_invoices(connection, invoice, {row.invoice for row in corrected})
    numbers = defaultdict(list)
    for position, corrected_invoice in corrected:
        numbers[position].append(earlier[corrected_invoice].number)
    replaces = earlier.pop(invoice.replaces, None)
    [(credit_applied,)] = connection.execute(
        "SELECT coalesce(-sum(amount), 0) AS amount FROM ledger_entries"
        " WHERE invoice = %s AND kind = 'credit_applied' AND note = %s AND reverses IS NULL",
        [invoice.id, APPLIED_AT_ISSUE],
    )
    taxes = connection.execute(
        "SELECT category, percent, exemption_reason, net, tax FROM invoice_taxes"
        " WHERE invoice = %s ORDER BY position",
        [invoice.id],
    ).fetchall()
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
        po_number=invoice.po_number,
        note=invoice.note,
        reference=invoice.reference,
        lines=_lines(connection, invoice, numbers),
        taxes=tuple(TaxTotal(**row._asdict()) for row in taxes),
        subtotal=invoice.subtotal,
        tax=invoice.tax,
        total=invoice.total,
        credit_applied=credit_applied,
        amount_due=invoice.total - credit_applied,
        corrects=tuple(earlier.values()),
        replaces=replaces,
    )


def _earlier_invoices(
    connection: Connection, invoice: Any, corrected: set[int]
) -> dict[int, EarlierInvoice]:
    """By id, all those that the document corrects, reduces or replaces."""
    still_due = dict(connection.execute(_STILL_DUE, [invoice.id]).fetchall())
    rows = connection.execute(
        "SELECT id, number, issue_date FROM invoices WHERE id = ANY(%s::bigint[]) ORDER BY id",
        [[*corrected, *still_due, invoice.credits, invoice.replaces]],
    )
    return {
        key: EarlierInvoice(number=number, issue_date=day, still_due=still_due.get(key))
        for key, number, day in rows
    }


def _lines(
    connection: Connection, invoice: Any, corrects: dict[int, list[str]]
) -> tuple[DocumentLine, ...]:
    # Periods follow the subscription's zone, which stays when the customer's changes.
    billed_in = connection.execute(
        "SELECT timezone FROM subscriptions WHERE id = %s", [invoice.subscription]
    ).fetchone()
    days = Days(billed_in.timezone if billed_in else "UTC")

    def day(instant: datetime | None) -> date | None:
        return days.day_of(instant) if instant else None

    def as_shown(line: Any) -> DocumentLine:
        start, end = line.period_start, line.period_end
        return DocumentLine(
            description=line.description,
            quantity=line.quantity,
            unit_price=line.unit_price,
            amount=line.amount,
            tax_category=line.tax_category,
            tax_percent=line.tax_percent or Decimal(0),
            first_day=day(start),
            last_day=day(start and end and max(start, end - INSTANT)),
            corrects=tuple(corrects.get(line.position, ())),
        )

    query = "SELECT * FROM invoice_lines WHERE invoice = %s ORDER BY position"
    return tuple(map(as_shown, connection.execute(query, [invoice.id])))
