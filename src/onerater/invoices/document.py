"""Reads one of our invoices or credit notes from the books, as it stood at issue."""

from collections import defaultdict
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.days import Days
from onerater.catalog.pricebook import load_price_book
from onerater.catalog.seller import Seller
from onerater.catalog.store.logos import find_logo
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.currencies.store.invoice_rates import load_invoice_rates
from onerater.documents.einvoice_france import legal_notes
from onerater.documents.model import (
    ConvertedTax,
    Document,
    DocumentLine,
    EarlierInvoice,
    TaxTotal,
)
from onerater.invoices.parties import parties_of
from onerater.invoices.store.invoice_lines import StoredLine, load_lines
from onerater.invoices.store.invoice_taxes import StoredTax, load_taxes
from onerater.invoices.store.invoices import Invoice, load_invoices
from onerater.ledger.store.ledger_entries import credit_applied_at_issue
from onerater.subscriptions.calendar import INSTANT
from onerater.subscriptions.customer_details import language_on_invoice
from onerater.subscriptions.store.subscriptions.reads import subscription_zone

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


class _Corrected(NamedTuple):
    position: int
    invoice: int


class _StillDue(NamedTuple):
    invoice: int
    due: Decimal


def seller_at_issue(connection: Connection, invoice: Invoice) -> Seller:
    assert invoice.catalog_version is not None, "it was issued here"
    return load_price_book(connection).versions[invoice.catalog_version].catalog.seller


def invoice_document(connection: Connection, invoice: Invoice) -> Document:
    seller = seller_at_issue(connection, invoice)
    corrected = fetch_all(connection, _Corrected, _CORRECTED, [invoice.id])
    earlier = _earlier_invoices(connection, invoice, {row.invoice for row in corrected})
    numbers = defaultdict(list)
    for position, corrected_invoice in corrected:
        numbers[position].append(earlier[corrected_invoice].number)
    replaces = earlier.pop(invoice.replaces) if invoice.replaces else None
    credit_applied = credit_applied_at_issue(connection, invoice.id)
    account = seller.account_for(invoice.currency)
    return Document(
        kind=invoice.kind,
        number=invoice.number,
        issue_date=invoice.issue_date,
        due_date=invoice.due_date,
        currency=invoice.currency,
        **parties_of(seller, invoice.customer, invoice.buyer)._asdict(),
        legal_notes=legal_notes(seller),
        is_vat_due_on_invoicing=bool(seller.french_terms and seller.french_terms.vat_on_debits),
        iban=account.iban,
        bic=account.bic,
        account_number=account.number,
        bank_code=account.bank_code,
        bank=account.bank,
        language=language_on_invoice(invoice.buyer),
        logo=find_logo(connection, seller.logo) if seller.logo else None,
        footer=seller.footer,
        po_number=invoice.po_number,
        note=invoice.note,
        reference=invoice.reference,
        lines=_lines(connection, invoice, numbers),
        taxes=tuple(map(_tax_total, load_taxes(connection, [invoice.id]))),
        subtotal=invoice.subtotal,
        tax=invoice.tax,
        total=invoice.total,
        accounting_tax=_converted_tax(connection, invoice, seller.books_currency),
        credit_applied=credit_applied,
        amount_due=invoice.total - credit_applied,
        corrects=tuple(earlier.values()),
        replaces=replaces,
    )


def _earlier_invoices(
    connection: Connection, invoice: Invoice, corrected: set[int]
) -> dict[int, EarlierInvoice]:
    """Returns, by id, all those that the document corrects, reduces or replaces."""
    still_due = dict(fetch_all(connection, _StillDue, _STILL_DUE, [invoice.id]))
    ids = filter(None, [*corrected, *still_due, invoice.credits, invoice.replaces])
    return {
        each.id: EarlierInvoice(
            number=each.number, issue_date=each.issue_date, still_due=still_due.get(each.id)
        )
        for each in load_invoices(connection, ids)
    }


def _converted_tax(connection: Connection, invoice: Invoice, currency: str) -> ConvertedTax | None:
    if invoice.currency == currency:
        return None
    kept = load_invoice_rates(connection, [invoice.id], currency).get(invoice.id)
    return kept and ConvertedTax(currency=currency, tax=kept[1].tax, rate=kept[0])


def _tax_total(stored: StoredTax) -> TaxTotal:
    assert stored.category and stored.percent is not None, "our documents state their rates"
    return TaxTotal(
        category=stored.category,
        percent=stored.percent,
        exemption_reason=stored.exemption_reason,
        net=stored.net,
        tax=stored.tax,
    )


def _lines(
    connection: Connection, invoice: Invoice, corrects: dict[int, list[str]]
) -> tuple[DocumentLine, ...]:
    # Periods follow the subscription's zone, which stays when the customer's changes.
    days = Days(subscription_zone(connection, invoice.subscription) or "UTC")

    def day(instant: datetime | None) -> date | None:
        return days.day_of(instant) if instant else None

    def as_shown(line: StoredLine) -> DocumentLine:
        assert line.tax_category, "our lines state their rates"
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

    return tuple(map(as_shown, load_lines(connection, invoice.id)))
