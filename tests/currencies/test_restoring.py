"""A foreign invoice that is entered after a restore has the VAT that its buyer was told."""

import json

import pytest

from onerater.audit.run import audit
from onerater.errors import InvalidInputError
from onerater.restore.forgotten.invoice_list import IssuedFile
from onerater.restore.forgotten.invoices import enter_invoices
from tests.currencies.shorthand import rate, worth
from tests.receivables.desk import ONE, credit_note, invoice
from tests.stripe.test_restore import losing_everything_since_now


@pytest.fixture
def issued(books, create_database):
    """The list. The invoice was issued before its own day's rate was out."""
    books.catalog(tax="25")
    books.move_to("2026-04-10")
    books.customer()
    with losing_everything_since_now(books, create_database):
        rate(books, "1.25", "2026-04-09")
        invoice(books, "800", currency="USD")
        credit_note(books, ONE, amount="400.00")
        listed = [each.model_dump(mode="json") for each in books.invoices()]
    yield listed
    books.engine.close()


@pytest.mark.parametrize("has_later_rate", [False, True])
def test_a_document_keeps_the_rate_that_it_stated(books, issued, has_later_rate):
    if has_later_rate:
        rate(books, "2", "2026-04-10")
    enter_invoices(books.engine, IssuedFile(json.dumps(issued).encode()))
    taxes = [each.accounting_tax for each in books.invoices()]
    assert [(each.tax, each.rate) for each in taxes] == [("160.00", "1.25"), ("-80.00", "1.25")]
    assert worth(books) == {"receivables": "400.00", "revenue": "-320.00", "tax": "-80.00"}
    assert audit(books.engine).violations == []


def test_a_rate_of_other_currencies_is_refused(issued):
    issued[0]["accounting_tax"]["quote"] = "GBP"
    with pytest.raises(InvalidInputError, match="no exchange rate for USD"):
        IssuedFile(json.dumps(issued).encode())
