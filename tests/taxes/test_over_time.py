"""December's usage is 100.00 and a month's seat 10.00, for a customer in the seller's Berlin."""

from io import BytesIO

import pytest
from pypdf import PdfReader

from onerater.changes.charges import Charge, OneOffInvoice, issue_one_off_invoice
from onerater.invoices.pdfs import invoice_pdf
from onerater.reports.report import Between
from onerater.reports.tax import tax_report
from onerater.subscriptions.customers import update_customer
from tests.mail.parties import apply_seller

NEW_YEAR = "2026-12-31T23:00:00Z"


def start_december(books, zone="Europe/Berlin", **customer):
    books.move_to("2026-12-01T12:00:00Z")
    apply_seller(books, tax_percent="19")
    books.customer(timezone=zone, **customer)
    books.subscribe(start="2026-12-01")
    books.use(100, "2026-12-01T11:00:00Z")


def rates(books):
    """Those of the latest invoice: the seat's, then the usage's."""
    return [line.tax_percent for line in books.invoices()[-1].lines]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "UTC"])
@pytest.mark.parametrize(
    ("applied_at", "seller"),
    [
        ("2026-12-31T19:00:00Z", {"tax_percent": "20"}),
        ("2027-01-01T08:00:00Z", {"tax_percent": "20"}),
        ("2026-12-10", {"tax_percent": "19", "more": 'tax_percent_from = { 2027-01-01 = "20" }'}),
    ],
)
def test_december_keeps_its_rate_and_january_takes_the_new(books, zone, applied_at, seller):
    start_december(books, zone)
    books.sweep()
    books.move_to(applied_at)
    apply_seller(books, **seller)
    books.sweep("2027-01-01T09:00:00Z")
    assert books.totals() == ["11.90", "131.00"]
    books.move_to("2027-02-02")
    books.use(50, "2027-01-05")
    books.sweep()
    assert books.totals()[-1] == "72.00"
    books.use(200, "2026-12-20")
    books.sweep("2027-03-02")
    assert books.totals()[-1] == "250.00"


def test_a_one_off_invoice_takes_the_rate_of_its_day(books):
    apply_seller(books, tax_percent="19", more='tax_percent_from = { 2027-01-01 = "20" }')
    books.customer()
    lines = [Charge(description="Training", unit_price=100)]
    for now in ("2026-12-31T22:59:00Z", NEW_YEAR):
        books.move_to(now)
        issue_one_off_invoice(
            books.engine, OneOffInvoice(customer="acme", currency="EUR", lines=lines)
        )
    assert books.totals() == ["119.00", "120.00"]


def test_each_rate_reaches_the_document_and_the_tax_report(books):
    start_december(books)
    books.sweep()
    books.move_to(NEW_YEAR)
    apply_seller(books, tax_percent="20")
    books.sweep()
    report = tax_report(books.engine, Between())
    assert [(row.percent, row.net, row.tax) for row in report.rows] == [
        ("19", "100.00", "19.00"),
        ("20", "10.00", "2.00"),
    ]
    assert [(total.documents, total.gross) for total in report.totals] == [(1, "131.00")]
    [page] = PdfReader(BytesIO(invoice_pdf(books.engine, "INV-000002"))).pages
    text = " ".join(page.extract_text().split())
    assert "VAT 19% on 100.00 19.00 EUR" in text and "VAT 20% on 10.00 2.00 EUR" in text


def test_a_dated_rate_survives_tidying_the_catalog_and_may_be_back_dated(books):
    start_december(books)
    books.sweep()
    books.move_to("2027-01-05")
    apply_seller(books, tax_percent="19", more='tax_percent_from = { 2026-12-15 = "20" }')
    books.sweep()
    assert rates(books) == ["20", "20"]
    books.move_to("2027-01-20")
    apply_seller(books, tax_percent="21")
    books.use(1, "2026-12-02")
    books.sweep("2027-02-02")
    assert rates(books) == ["21", "20"]


def test_a_customers_own_rate_changed_afterwards_leaves_december_alone(books):
    start_december(books)
    books.sweep()
    books.move_to(NEW_YEAR)
    update_customer(books.engine, "acme", {"tax_percent": "70"})
    update_customer(books.engine, "acme", {"tax_percent": "7"})
    books.sweep()
    assert rates(books) == ["7", "19"]


def test_a_vat_id_added_in_mid_period_applies_to_that_period(books):
    start_december(books)
    books.sweep()
    books.move_to("2026-12-15")
    update_customer(books.engine, "acme", {"country": "FR", "vat_id": "FR40303265045"})
    books.sweep(NEW_YEAR)
    assert books.totals() == ["11.90", "110.00"]


def test_settings_that_left_the_tax_open_are_mended_for_past_periods(books):
    start_december(books)
    books.sweep()
    update_customer(books.engine, "acme", {"country": "FR"})
    assert books.sweep("2027-01-10").set_aside
    update_customer(books.engine, "acme", {"tax_percent": "20"})
    books.sweep()
    assert rates(books) == ["20", "20"]


@pytest.mark.parametrize("whose", ["seller", "customer"])
def test_a_rate_corrected_before_any_invoice_applies_to_past_periods(books, whose):
    start_december(books)
    books.move_to("2027-01-10")
    if whose == "seller":
        apply_seller(books, tax_percent="7")
    else:
        update_customer(books.engine, "acme", {"tax_percent": "7"})
    books.sweep()
    assert books.totals() == ["10.70", "117.70"]
