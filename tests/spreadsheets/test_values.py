from decimal import Decimal

import pytest

from onerater.errors import InvalidInputError
from onerater.spreadsheets import DateReader, NumberReader


def first(reader, *values, option=None):
    return reader(lambda: enumerate(values, 2), option).read(values[0], 2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[
            (text, "2026-01-31")
            for text in (
                *("2026-01-31", "2026/1/31", "20260131", "31.01.2026", "31.1.26", "1/31/2026"),
                *("31-01-2026", "31 Jan 2026", "31-JAN-26", "January 31st, 2026", "31 janv. 2026"),
            )
        ],
        ("5/5/2026", "2026-05-05"),
        ("2026-01-31 10:00", "2026-01-31T10:00:00"),
        ("2026-01-31T10:00:00Z", "2026-01-31T10:00:00+00:00"),
        ("2026-01-31 10:00:00 UTC", "2026-01-31T10:00:00+00:00"),
        ("31.01.2026 9:05:01,5 +0530", "2026-01-31T09:05:01.500000+05:30"),
        ("1/31/2026 12:30 AM", "2026-01-31T00:30:00"),
        ("1/31/2026, 1:30\u202fpm GMT-05:00", "2026-01-31T13:30:00-05:00"),
    ],
)
def test_date_spellings(text, expected):
    assert first(DateReader, text).isoformat() == expected


@pytest.mark.parametrize(
    "text",
    [
        *("", "46053", "1701011200000", "2026-02-30", "2026-01", "31 Foo 2026", "31/1"),
        *("2026-01-31+01:00", "2026-01-31 10:00 CST", "1/31/2026 13:00 PM", "26-01-31"),
    ],
)
def test_what_is_not_surely_a_date_is_refused(text):
    with pytest.raises(InvalidInputError, match="Line 2"):
        first(DateReader, text)


def test_day_and_month_are_settled_by_the_column_or_the_option_and_never_guessed():
    assert first(DateReader, "1/2/2026", "13/2/2026").month == 2
    assert first(DateReader, "1/2/2026", "2/13/2026").month == 1
    assert first(DateReader, "1/2/2026", option="mdy").month == 1
    assert first(DateReader, "26-01-31", option="ymd").isoformat() == "2026-01-31"
    with pytest.raises(InvalidInputError, match=r"Line 2.*'1/2/2026' is ambiguous.*date order"):
        first(DateReader, "1/2/2026", "3/4/2026")
    with pytest.raises(InvalidInputError, match=r"Line 3: '2/13/2026'.*'13/2/2026' on line 2"):
        first(DateReader, "13/2/2026", "2/13/2026")
    with pytest.raises(InvalidInputError, match="order mdy"):
        first(DateReader, "13/2/2026", option="mdy")


@pytest.mark.parametrize(
    ("expected", "texts"),
    [
        ("1234.5", ["1234.50", "1234,5", "1,234.50", "1.234,50", "1'234.5", "1\u00a0234,5"]),
        ("1234.5", ["$1,234.50", "1.234,50 €", "EUR 1234.5", "+1234.5", "1.2345E+03"]),
        ("-7.25", ["-7.25", "7,25-", "(7.25)", "−7.25", "-$7.25", "$-7.25", "($7.25)", "- 7,25"]),
        ("1234567", ["1.234.567", "1,234,567", "12,34,567", "１２３４５６７"]),
        ("0.125", ["0.125", "0,125", ".125"]),
    ],
)
def test_number_spellings(expected, texts):
    assert [first(NumberReader, text) for text in texts] == [Decimal(expected)] * len(texts)


@pytest.mark.parametrize(
    "text",
    ["", "NaN", "inf", "#REF!", "about 5", "5 kg", "5%", "1_0", "1 2", "1,2,3", "--5", "1e999"],
)
def test_what_is_not_a_number_is_refused(text):
    with pytest.raises(InvalidInputError, match=r"Line 2.*not a number"):
        first(NumberReader, text)


def test_three_digits_after_a_mark_are_settled_by_the_column_or_the_option():
    assert first(NumberReader, "1,234", "2.5") == 1234
    assert first(NumberReader, "1,234", "2,5") == Decimal("1.234")
    assert first(NumberReader, "1.234", option=",") == 1234
    with pytest.raises(InvalidInputError, match="'1,234' is ambiguous"):
        first(NumberReader, "1,234", "7")
    with pytest.raises(InvalidInputError, match="one decimal mark"):
        first(NumberReader, "1,234", "2,5", "2.5")
    with pytest.raises(InvalidInputError, match="decimal mark ','"):
        first(NumberReader, "12.50", option=",")
