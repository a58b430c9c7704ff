"""A customer's statement."""

import io

import pytest
from pypdf import PdfReader

from onerater.errors import NotFoundError
from onerater.receivables.adjustments import WriteOff, write_off
from onerater.receivables.payments import NewRefund, record_refund
from onerater.reports.statement import CustomerBetween, customer_statement, statement_pdf
from tests.journal.reading import balances
from tests.receivables.desk import ONE, THREE, TWO, credit_note, invoice, pay
from tests.reports.rendering import table

FIELDS = "date kind about amount balance"
MAY = CustomerBetween(customer="acme", first_day="2026-05-01")


def lines(books, asked=MAY):
    report = customer_statement(books.engine, asked)
    return table(report.rows + report.totals, FIELDS)


@pytest.fixture
def account(books):
    books.catalog(tax="20")
    books.customer(name="Acme #1 *GmbH*", country="DE", language="de")
    invoice(books, "1000"), invoice(books, "50")
    books.move_to("2026-05-02"), invoice(books, "10"), pay(books, "1270", ONE, TWO)
    books.move_to("2026-05-03"), credit_note(books, TWO, amount="10")
    books.move_to("2026-05-04"), write_off(books.engine, THREE, WriteOff())
    record_refund(books.engine, NewRefund(customer="acme", amount="4", currency="EUR"))
    return books


def test_it_runs_from_the_opening_balance_to_that_of_the_journal(account):
    assert lines(account) == [
        "2026-05-01 opening None None 1260.00",
        f"2026-05-02 invoice {THREE} 12.00 1272.00",
        f"2026-05-02 payment {ONE}, {TWO} -1270.00 2.00",
        "2026-05-03 credit_note CN-000001 -12.00 -10.00",
        f"2026-05-04 write_off {THREE} -12.00 -22.00",
        "2026-05-04 refund None 4.00 -18.00",
        "2026-05-04 closing None -1278.00 -18.00",
    ]
    assert balances(account)["receivables"] == "-18.00"
    with pytest.raises(NotFoundError, match="nobody"):
        lines(account, CustomerBetween(customer="nobody"))


def test_it_has_stripes_documents_and_payments(stripe_books):
    books = stripe_books
    books.catalog(), books.subscribe_in_stripe(), books.move_to("2026-05-02")
    number = books.invoices()[-1].number
    assert lines(books) == [
        "2026-05-01 opening None None 0.00",
        f"2026-05-01 invoice {number} 10.00 10.00",
        f"2026-05-01 payment {number} -10.00 0.00",
        "2026-05-02 closing None 0.00 0.00",
    ]


def test_the_pdf_is_in_the_customers_language_and_keeps_currencies_apart(account):
    invoice(account, "900", currency="JPY")
    [page] = PdfReader(io.BytesIO(statement_pdf(account.engine, MAY))).pages
    text = " ".join(page.extract_text().split())
    for words in ("Kontoauszug", "Acme #1 *GmbH*", "1.260,00 EUR", "−18,00 EUR · 1.080 JPY"):
        assert words in text
