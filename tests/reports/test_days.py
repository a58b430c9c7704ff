from datetime import date
from decimal import Decimal

import pytest

from onerater.audit.derived_findings import refresh_findings
from onerater.catalog.days import load_days
from onerater.errors import InvalidInputError
from onerater.findings.listing import list_findings
from onerater.invoices.document import invoice_document
from onerater.invoices.store.invoices import find_invoice
from onerater.receivables.payments import NewPayment, PaymentUndo, record_payment, undo_payment
from onerater.reports.ageing import ageing
from onerater.reports.report import AsOf, Between
from onerater.reports.roll_forward import roll_forward
from onerater.reports.tax import tax_report
from onerater.reports.unbilled import unbilled_usage
from tests.books import plan
from tests.console.visitor import Visitor
from tests.mail.parties import ADDRESS, apply_seller

NEW_YORK = {"country": "US", "timezone": "America/New_York", "vat_id": None}
DECEMBER, JANUARY = Between(last_day="2026-12-31"), Between(last_day="2027-01-31")


def zone(books):
    with books.engine.db.connection() as connection:
        return load_days(connection).zone


def paid(books, day):
    [total] = roll_forward(books.engine, Between(first_day=day, last_day=day)).totals
    return total.paid


def test_the_zone_is_the_countrys_and_is_asked_for_where_it_has_several(books):
    apply_seller(books)
    assert zone(books) == "Europe/Berlin"
    with pytest.raises(InvalidInputError, match=r"seller\.timezone.*Europe/Madrid"):
        apply_seller(books, country="ES")
    apply_seller(books, country="ES", timezone="atlantic/canary")
    assert zone(books) == "Atlantic/Canary"


def test_a_stored_catalog_without_its_zone_bills_on_with_a_finding(books):
    apply_seller(books, **NEW_YORK)
    books.sql(
        "INSERT INTO catalogs (version, effective_from, content)"
        " SELECT 2, effective_from, content #- '{seller,timezone}' FROM catalogs"
    )
    books.customer(**ADDRESS | {"country": "US"})
    books.subscribe()
    books.sweep()
    refresh_findings(books.engine)
    # The plan is in euros, and an American seller's books are in dollars.
    kinds = {finding.kind for finding in list_findings(books.engine).items}
    assert kinds == {"seller_timezone", "exchange_rate_missing"}
    assert (zone(books), books.totals()) == ("UTC", ["10.00"])


def test_a_berlin_renewal_of_new_year_is_in_january_everywhere(books):
    apply_seller(books, tax_percent="19")
    books.customer(timezone="Europe/Berlin")
    books.subscribe(start="2027-01-01")
    books.sweep("2026-12-31T23:00:05Z")
    with books.engine.db.connection() as connection:
        shown = invoice_document(connection, find_invoice(connection, "INV-000001"))
    assert (shown.issue_date, shown.due_date) == (date(2027, 1, 1), date(2027, 1, 15))
    assert tax_report(books.engine, DECEMBER).rows == []
    assert [row.tax for row in tax_report(books.engine, JANUARY).rows] == ["1.90"]
    assert ageing(books.engine, AsOf(as_of="2026-12-31")).totals == []
    assert [row.total for row in ageing(books.engine, AsOf()).totals] == ["11.90"]
    operator = Visitor(books.engine).join()
    for page in (operator.open("/invoices"), operator.open("/invoice", id="INV-000001")):
        assert "1 Jan 2027" in page.text and "31 Dec" not in page.text


@pytest.mark.parametrize("customers_zone", ["Europe/Berlin", "UTC", "Asia/Tokyo"])
def test_unbilled_usage_at_year_end_leaves_out_januarys_peak(books, customers_zone):
    books.move_to("2026-12-02")
    apply_seller(books, plan(mailboxes="3.00"))
    books.customer(timezone=customers_zone)
    books.subscribe(start="2026-12-01")
    books.use(100, "2026-12-01T12:00:00Z", meter="mailboxes")
    books.sweep("2027-01-03")
    [total] = unbilled_usage(books.engine, AsOf(as_of="2026-12-31")).totals
    assert total.amount == "300.00"


def test_a_payment_keeps_its_day_when_the_zone_moves_west(books):
    apply_seller(books, **NEW_YORK | {"timezone": "UTC"})
    books.subscribe()
    books.sweep("2026-05-10")
    on_first = NewPayment(customer="acme", amount=Decimal(5), date=date(2026, 5, 1))
    earlier = record_payment(books.engine, on_first)
    apply_seller(books, **NEW_YORK)
    record_payment(books.engine, on_first)
    assert paid(books, "2026-05-01") == "10.00"
    undo_payment(books.engine, earlier.id, PaymentUndo())
    assert paid(books, "2026-05-01") == "5.00"
