"""A purchase, a draw and a return are each a line of the PDF and of a valid e-invoice."""

import io

from pypdf import PdfReader

from onerater.documents.einvoice import invoice_xml
from onerater.invoices.document import invoice_document
from onerater.invoices.pdfs import invoice_pdf
from onerater.invoices.store.invoices import find_invoice
from tests.books import plan
from tests.mail.parties import ADDRESS, apply_seller
from tests.prepaid.shorthand import correct, grant


def test_each_is_a_line_of_its_own(books, broken_rules):
    books.move_to("2026-04-01")
    apply_seller(books, plan(seat_price=None, envelopes="1.00"), tax_percent="19")
    books.customer(**ADDRESS)
    books.subscribe()
    grant(books, price="900", id="g")
    books.use(600, "2026-04-01")
    books.sweep("2026-05-01")
    correct(books, "e0001", 100, "2026-04-01")
    books.sweep("2026-06-01")
    assert books.totals() == ["1071.00", "0.00", "0.00"]
    for invoice, words in zip(
        books.invoices(), ["of 1000.00 EUR", "used (g)", "given back (g)"], strict=True
    ):
        with books.engine.db.connection() as connection:
            xml = invoice_xml(
                invoice_document(connection, find_invoice(connection, invoice.number))
            )
        [page] = PdfReader(io.BytesIO(invoice_pdf(books.engine, invoice.number))).pages
        assert broken_rules(xml) == []
        for text in xml.decode(), page.extract_text():
            assert f"Prepaid credit {words}" in text


def test_an_id_that_nobody_chose_is_not_printed(books):
    books.catalog(plan(seat_price=None, envelopes="1.00"))
    books.subscribe()
    given = grant(books)
    books.use(600, "2026-04-01")
    books.sweep("2026-05-01")
    draw = books.lines()[-1]
    assert (draw.description, draw.rate) == ("Prepaid credit used", given.id)
