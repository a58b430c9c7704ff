import io
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import psycopg
import pytest
from pypdf import PdfReader

from onerater.catalog.reader import read_catalog
from onerater.documents import render
from onerater.errors import UnavailableError
from onerater.invoices.document import invoice_document
from onerater.invoices.pdfs import document_shortcomings, invoice_pdf
from onerater.invoices.store.invoices import find_invoice
from onerater.ledger.entries import post_entries
from onerater.ledger.store.ledger_entries import LedgerEntry
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.repricing.catalog.versions import apply_catalog
from onerater.subscriptions.customers import update_customer
from tests.books import plan

FIRST = "INV-000001"


def document(books):
    with books.engine.db.connection() as connection:
        return invoice_document(connection, find_invoice(connection, FIRST))


def post(books, kind, amount, invoice=None):
    entry = LedgerEntry("acme", "EUR", kind, Decimal(amount), books.engine.now(), invoice)
    with books.engine.db.transaction() as connection:
        post_entries(connection, books.engine, [entry])


@pytest.fixture
def issued(books):
    books.catalog(tax="19")
    books.customer(name="Acme Ltd", timezone="Asia/Tokyo")
    books.subscribe()
    post(books, "payment", "-2.00")
    books.sweep()
    return books


def test_a_period_s_days_are_in_the_zone_that_the_subscription_is_billed_in(books):
    books.catalog()
    books.subscribe()
    update_customer(books.engine, "acme", {"timezone": "Europe/Berlin"})
    books.sweep()
    [line] = document(books).lines
    assert (line.first_day, line.last_day) == (date(2026, 4, 1), date(2026, 4, 30))


def test_a_document_shows_everything_as_it_was_at_issue(issued):
    post(issued, "credit_applied", "-3.00", invoice=1)
    post(issued, "payment", "-6.90", invoice=1)
    update_customer(issued.engine, "acme", {"name": "Renamed", "timezone": "UTC"})
    seller = '[seller]\nname = "Sold"\ncountry = "FR"\ntax_percent = "20"\n'
    apply_catalog(issued.engine, read_catalog((seller + plan()).encode()))
    shown = document(issued)
    assert (shown.seller.name, shown.buyer.name) == ("Example Mail GmbH", "Acme Ltd")
    assert (shown.credit_applied, shown.amount_due) == (Decimal("2.00"), Decimal("9.90"))
    [line] = shown.lines
    assert (line.first_day, line.last_day) == (date(2026, 4, 1), date(2026, 4, 30))


def test_everybody_gets_the_same_bytes_and_they_cannot_be_changed(issued):
    with ThreadPoolExecutor(3) as pool:
        copies = set(pool.map(lambda _: invoice_pdf(issued.engine, FIRST), range(3)))
    assert copies == {invoice_pdf(issued.engine, FIRST)}
    assert FIRST in PdfReader(io.BytesIO(copies.pop())).pages[0].extract_text()
    for change in ("UPDATE invoice_pdfs SET content = ''", "DELETE FROM invoice_pdfs"):
        with pytest.raises(psycopg.errors.IntegrityError, match="PDF is final"):
            issued.sql(change)


def test_a_seller_without_address_or_account_still_gets_a_pdf(books):
    seller = '[seller]\nname = "Bare"\ncountry = "JP"\ntax_percent = "0"\n'
    apply_catalog(books.engine, read_catalog((seller + plan()).encode()))
    books.subscribe()
    books.sweep()
    assert "Bare" in PdfReader(io.BytesIO(invoice_pdf(books.engine, FIRST))).pages[0].extract_text()


def test_a_failed_render_is_a_finding_until_one_succeeds(issued, monkeypatch):
    findings = "SELECT kind, subject FROM findings WHERE cleared_at IS NULL"
    with monkeypatch.context() as patch:
        patch.setattr(render, "render_pdf", lambda document: 1 / 0)
        with pytest.raises(UnavailableError, match="could not be made"):
            invoice_pdf(issued.engine, FIRST)
    assert issued.sql(findings) == [("pdf_failed", FIRST)]
    invoice_pdf(issued.engine, FIRST)
    assert issued.sql(findings) == []


def text_of(books, number):
    return " ".join(
        PdfReader(io.BytesIO(invoice_pdf(books.engine, number))).pages[0].extract_text().split()
    )


def test_a_credit_note_states_what_it_left_to_pay_whatever_is_paid_later(books):
    books.catalog(plan(seat_price="100.00"), tax="19")
    books.subscribe()
    books.sweep()
    part = NewCreditNote(lines=[{"position": 1, "amount": "36.90"}])
    issue_credit_note(books.engine, FIRST, part)
    post(books, "payment", "-75.09", invoice=1)
    issue_credit_note(books.engine, FIRST, part)
    assert f"Still due on {FIRST}: 75.09 EUR." in text_of(books, "CN-000001")
    assert "Credited to your account." in text_of(books, "CN-000002")


def test_a_document_without_xml_says_why(issued, cli, tmp_path):
    assert document_shortcomings(issued.engine, FIRST).why_no_xml == ["The buyer has no country."]
    warnings = cli("invoices", "pdf", FIRST, "-o", tmp_path / "a.pdf").err
    assert "no e-invoice (XML). The buyer has no country." in warnings
    assert "the customer's street" in warnings
