import io
from functools import partial

import pytest

from onerater.audit.run import audit
from onerater.bank.importing import import_statement
from onerater.errors import RefusedError
from onerater.imports.invoices import import_invoices
from onerater.invoices.numbering import NewSeries, start_series
from onerater.invoices.pdfs import invoice_pdf
from onerater.previews.confirming import preview
from tests.bank.readers.files import booking, camt, statement, transaction

HEADER = "number,customer,currency,total,tax,amount_due,issue_date,due_date,reference"
OLD = "2026-17,acme,eur,119.00,19.00,50.00,2026-03-01,2026-03-15,rf18 5390 0754 7034"


@pytest.fixture
def run(books):
    books.catalog()
    books.subscribe()

    def run(*lines, dry_run=False, **options):
        file = io.BytesIO("\n".join([HEADER, *lines]).encode())
        operation = partial(import_invoices, source=file, **options)
        return preview(books.engine, operation).result if dry_run else operation(books.engine)

    return run


def test_an_old_invoice_is_open_for_what_is_still_due_and_is_not_rendered(books, run):
    assert run(OLD, dry_run=True).created == 1
    assert books.invoices() == []
    run(OLD)
    [invoice] = books.invoices()
    assert (invoice.status, invoice.total, invoice.amount_due) == ("open", "119.00", "50.00")
    assert invoice.reference == "RF18539007547034"
    assert [(line.kind, line.amount) for line in invoice.lines] == [("adjustment", "100.00")]
    with pytest.raises(RefusedError, match="imported"):
        invoice_pdf(books.engine, "2026-17")


def test_a_rerun_is_unchanged_and_a_difference_is_refused(books, run):
    assert (run(OLD, OLD).unchanged, run(OLD).unchanged) == (1, 1)
    [refused] = run(OLD.replace("119.00", "120.00")).rejected
    assert "total is 119.00, not 120.00" in refused.reason
    assert books.totals() == ["119.00"]


@pytest.mark.parametrize("number", ["INV-000002", "inv000002", "INV-1000000", "CN-000001"])
def test_a_number_that_our_series_would_reach_is_refused(run, number):
    [refused] = run(f"{number},acme,EUR,10").rejected
    assert "numbering start" in refused.reason


def test_once_the_series_has_moved_past_it_the_number_is_taken_and_the_sweep_goes_on(books, run):
    start_series(books.engine, NewSeries(prefix="INV-", next=3))
    assert run("INV-000002,acme,EUR,10").created == 1
    books.sweep()
    assert [invoice.number for invoice in books.invoices()] == ["INV-000002", "INV-000003"]
    assert run("INV-000003,acme,EUR,10", "inv 000003,acme,EUR,10").rejected_count == 2
    with pytest.raises(RefusedError, match="would reach"):
        start_series(books.engine, NewSeries(prefix="INV-", next=1))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,nobody,EUR,10", "no customer"),
        ("1,acme,EURO,10", "not a currency"),
        ("1,acme,EUR,-10", "above zero"),
        ("1,acme,EUR,10.001", "decimal places"),
        ("1,acme,EUR,1.000", "three decimals"),
        ("1,acme,EUR,10,11", "tax must be"),
        ("1,acme,EUR,10,,11", "amount_due must be"),
        ("1,acme,EUR,10,,0", "amount_due must be"),
    ],
)
def test_a_bad_row_is_refused_with_its_cause(books, run, row, cause):
    [refused] = run(row).rejected
    assert cause in refused.reason
    assert books.invoices() == []


@pytest.mark.parametrize("text", ["RF18 5390 0754 7034", "Invoice 2026-17"])
def test_a_transfer_pays_an_old_invoice_and_the_books_add_up(books, run, text):
    run(OLD)
    books.move_to("2026-05-10")
    import_statement(books.engine, camt(statement(booking("50.00", transaction(text=text)))))
    assert [invoice.status for invoice in books.invoices()] == ["paid"]
    assert run(OLD).unchanged == 1
    books.sweep()
    assert audit(books.engine).violations == []
