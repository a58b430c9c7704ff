"""Which rate holds on a day, and the one that a document keeps."""

import psycopg
import pytest

from onerater.audit.derived_findings import refresh_findings
from onerater.currencies.recording import import_rates
from onerater.currencies.views import RatesQuery, list_rates
from onerater.errors import RefusedError
from onerater.invoices.views import get_invoice
from onerater.rating.countries import currency_of
from onerater.receivables.reissuing import Reissue, reissue_invoice
from tests.currencies.shorthand import ecb_xml, rate
from tests.receivables.desk import ONE, credit_note, invoice

EASTER = ecb_xml(
    {
        "2026-04-07": {"USD": "1.10", "GBP": "0.86"},
        "2026-04-02": {"USD": "1.08", "GBP": "0.85"},
    }
)


@pytest.fixture(autouse=True)
def in_april(books):
    books.catalog(tax="19")
    books.move_to("2026-04-10T10:00:00Z")


def holding(books, day):
    found = list_rates(books.engine, RatesQuery(date=day)).rates
    return [f"{each.base}/{each.quote} {each.rate} {each.day:%d}" for each in found]


def open_findings(books):
    refresh_findings(books.engine)
    return books.sql(
        "SELECT cause, remedy FROM findings WHERE kind = 'exchange_rate_missing'"
        " AND cleared_at IS NULL"
    )


def test_the_accounting_currency_is_the_countrys_by_default():
    assert list(map(currency_of, ["DE", "BG", "HR", "CH", "US"])) == [*["EUR"] * 3, "CHF", "USD"]


def test_a_day_without_a_rate_takes_the_last_of_the_week_before(books):
    import_rates(books.engine, EASTER)
    assert holding(books, "2026-04-01") == []
    assert holding(books, "2026-04-06") == ["EUR/GBP 0.85 02", "EUR/USD 1.08 02"]
    assert holding(books, "2026-04-14") == ["EUR/GBP 0.86 07", "EUR/USD 1.1 07"]
    assert holding(books, "2026-04-15") == []


def test_books_in_pounds_take_a_cross_rate(books):
    books.catalog(tax="20", seller='accounting_currency = "gbp"\n')
    import_rates(books.engine, EASTER)
    # 0.86 / 1.10 = 0.7818181...
    assert holding(books, "2026-04-10") == ["EUR/GBP 0.86 07", "USD/GBP 0.781818 07"]
    assert invoice(books, "1000", currency="USD").accounting_tax.tax == "156.36"
    assert invoice(books, "1000", currency="EUR").accounting_tax.tax == "172.00"
    assert invoice(books, "1000", currency="GBP").accounting_tax is None


def test_a_rate_by_hand_counts_before_the_ecbs_and_a_file_is_imported_once(books):
    rate(books, "0.9", "2026-04-06", base="USD", quote="EUR", through="2026-04-08")
    first, again = (import_rates(books.engine, EASTER) for _ in range(2))
    assert (first.added, first.known, again.added, again.known) == (4, 0, 0, 4)
    assert holding(books, "2026-04-07") == ["EUR/GBP 0.86 07", "USD/EUR 0.9 07"]
    rate(books, "1.12", "2026-04-07")
    assert holding(books, "2026-04-07")[1] == "EUR/USD 1.12 07"


def test_a_rate_that_is_upside_down_is_refused_until_checked(books):
    import_rates(books.engine, EASTER)
    with pytest.raises(RefusedError, match=r"10% off the rate of 2026-04-07, 1 EUR = 1\.1 USD"):
        rate(books, "0.91", "2026-04-08", is_checked=False)
    assert rate(books, "0.91", "2026-04-08", base="USD", quote="EUR", is_checked=False).added == 1


def test_a_document_keeps_its_rate_and_passes_it_to_what_corrects_it(books):
    import_rates(books.engine, EASTER)
    issued = invoice(books, "1000", currency="USD").accounting_tax
    assert str(issued) == "172.73 EUR, at 1 EUR = 1.1 USD of 2026-04-07"
    rate(books, "1.25", "2026-04-10")
    assert get_invoice(books.engine, ONE).accounting_tax == issued
    assert credit_note(books, amount="100").accounting_tax.tax == "-17.27"
    reissued = reissue_invoice(books.engine, ONE, Reissue())
    assert reissued.credit_note.accounting_tax.tax == "-155.45"
    assert reissued.invoice.accounting_tax.tax == "155.45"
    assert invoice(books, "1000", currency="USD").accounting_tax.tax == "152.00"


def test_a_missing_rate_is_named_and_stops_no_invoice(books):
    assert invoice(books, "1000", currency="USD").accounting_tax is None
    note = credit_note(books, amount="100")
    [(cause, remedy)] = open_findings(books)
    assert cause.startswith("No exchange rate between USD and EUR is known for 2026-04-10.")
    assert remedy.endswith("onerater exchange-rates set EUR USD RATE --date 2026-04-10")
    recorded = import_rates(books.engine, EASTER)
    assert (recorded.documents, recorded.missing, open_findings(books)) == (2, [], [])
    assert get_invoice(books.engine, note.number).accounting_tax.tax == "-17.27"


@pytest.mark.parametrize("table", ["exchange_rates", "invoice_rates"])
@pytest.mark.parametrize("write", ["UPDATE {} SET rate = 2", "DELETE FROM {}", "TRUNCATE {}"])
def test_the_schema_keeps_rates_final(books, table, write):
    rate(books, "1.1", "2026-04-10")
    invoice(books, "1000", currency="USD")
    with pytest.raises(psycopg.IntegrityError):
        books.sql(write.format(table))
