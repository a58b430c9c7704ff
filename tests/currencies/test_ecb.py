from datetime import date
from decimal import Decimal

import pytest

from onerater.currencies.ecb import FILE_BYTES_MAX, read_ecb_rates
from onerater.currencies.recording import import_rates
from onerater.errors import InvalidInputError, TooLargeError
from tests.currencies.shorthand import ecb_xml, zipped

TODAY = date(2026, 4, 20)
XML = ecb_xml({"2026-04-02": {"USD": "1.0850", "CZK": "25.125"}})
DAILY = b"Date, USD, CZK, \r\n02 April 2026, 1.0850, 25.125, \r\n"
HISTORY = b"Date,USD,CYP,CZK,\n2026-04-02,1.085,N/A,25.125,\n"


@pytest.mark.parametrize(
    "content",
    [
        XML,
        b"\xef\xbb\xbf" + XML,
        XML.replace(b"?>\n", b"?>\n<!-- saved -->"),
        DAILY,
        HISTORY,
        zipped({"eurofxref.csv": DAILY}),
        zipped({"eurofxref-hist.csv": HISTORY, "__MACOSX/._eurofxref-hist.csv": b"\0"}),
        b"Rates;;\n\ndate;usd;czk\n2 Apr 2026;1,0850;25,125\n",
    ],
)
def test_every_form_of_the_file_gives_the_same_rates(content):
    assert [tuple(rate) for rate in read_ecb_rates(content, TODAY)] == [
        (date(2026, 4, 2), "EUR", "USD", Decimal("1.085"), "ecb"),
        (date(2026, 4, 2), "EUR", "CZK", Decimal("25.125"), "ecb"),
    ]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "empty"),
        (XML[:-30], "The XML is damaged"),
        (b"<html><body>Not found</body></html>", "no exchange rates"),
        (XML.replace(b"1.0850", b"NaN"), "Line 5: the rate of 'USD'"),
        (XML.replace(b"2026-04-02", b"2026-05-02"), "no rates for 2026-05-02"),
        (HISTORY.replace(b"1.085", b"0"), "Line 2: the rate of USD is not above zero"),
        (HISTORY + b"2026-04-02,1.09,N/A,25.125,\n", "Line 3 has a second rate of USD"),
        (HISTORY.replace(b"2026-04-02", b"02/04/2026"), "ambiguous"),
        (b"Date,EUR,GBP\n2026-04-02,0.92,0.79\n", "not the euro's"),
        (zipped({"a.csv": DAILY, "b.csv": DAILY}), "one CSV or XML file"),
        (zipped({"a.csv": DAILY})[:40], "cannot be unpacked"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(content, said):
    with pytest.raises(InvalidInputError, match=said):
        read_ecb_rates(content, TODAY)


def test_the_limit_holds_for_what_an_archive_unpacks_to():
    with pytest.raises(TooLargeError, match="over 15 MB"):
        read_ecb_rates(zipped({"a.csv": b" " * (FILE_BYTES_MAX + 1)}), TODAY)


def test_a_file_whose_decimal_points_a_spreadsheet_has_moved_is_refused(books):
    import_rates(books.engine, b"Date,USD,PLN\n2026-03-28,1.089,4.2675\n")
    for rows, said in {
        "Date;GBP;PLN\n29.03.2026;0.8421;42.675": "42.675 PLN on 2026-03-29, after 1 EUR = 4.2675",
        "Date;DKK\n29.03.2026;7.46\n30.03.2026;74.612": "74.612 DKK on 2026-03-30, after",
        "Date;USD\n30.04.2020;10876": "USD on 2020-04-30. A spreadsheet",
    }.items():
        with pytest.raises(InvalidInputError, match=said):
            import_rates(books.engine, rows.encode())
