"""Discounts and shortfalls are lines of their own, on valid documents."""

from onerater.documents.einvoice import invoice_xml
from onerater.invoices.document import invoice_document
from onerater.invoices.pdfs import invoice_pdf
from onerater.invoices.store.invoices import find_invoice
from tests.corrections.shorthand import correct, reissue
from tests.receivables.desk import ONE
from tests.stages.shorthand import FIFTH_OFF, MINIMUM, sign


def test_invoices_and_credit_notes_with_stages_pass_the_official_rules(books, broken_rules):
    address = {"street": "2 Other Road", "city": "Bonn", "postcode": "53111", "country": "DE"}
    books.customer(name="Acme GmbH", **address)
    sign(books, FIFTH_OFF + MINIMUM, tax="19")
    books.use(3000, "2026-04-03")
    books.sweep("2026-05-01")
    reissue(books, ONE)
    correct(books, "e0001", 2400)
    books.sweep("2026-06-01")
    assert books.totals() == ["2856.00", "-2856.00", "2856.00", "-476.00", "2380.00"]
    for each in books.invoices():
        with books.engine.db.connection() as connection:
            xml = invoice_xml(invoice_document(connection, find_invoice(connection, each.number)))
        assert broken_rules(xml) == []
        assert b"Discount on usage" in xml or b"Shortfall to the minimum" in xml
    assert invoice_pdf(books.engine, "CN-000002").startswith(b"%PDF")
