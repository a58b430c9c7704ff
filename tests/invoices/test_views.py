import pytest

from onerater.cli.output import every_item
from onerater.invoices import views
from onerater.invoices.store.invoices import InvoiceFilter
from onerater.invoices.views import all_invoices, invoice_summaries, list_invoices
from tests.receivables.desk import invoice

TOTALS = ["1.00", "2.00", "3.00", "4.00"]


@pytest.fixture(autouse=True)
def four_invoices(books):
    books.catalog()
    books.customer()
    for total in TOTALS:
        invoice(books, total)


@pytest.mark.parametrize("listing", [all_invoices, invoice_summaries])
@pytest.mark.parametrize("page_size", [2, 3])
def test_a_whole_listing_gives_each_invoice_once(engine, monkeypatch, listing, page_size):
    monkeypatch.setattr(views, "PAGE_SIZE_MAX", page_size)
    for order in (1, -1):
        listed = listing(engine, InvoiceFilter(newest_first=order < 0))
        assert [each.total for each in listed] == TOTALS[::order]


def test_many_lines_make_a_page_shorter_and_lose_nothing(engine, monkeypatch):
    monkeypatch.setattr(views, "_LINES_PER_PAGE_MAX", 3)
    assert len(list_invoices(engine).items) == 3
    paged = every_item(lambda after: list_invoices(engine, after=after))
    assert [each.total for each in paged] == [each.total for each in all_invoices(engine)] == TOTALS
