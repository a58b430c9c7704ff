import pytest

from onerater.console.formats import brief_quantity, money, period
from tests.books import at


@pytest.mark.parametrize(
    ("amount", "currency", "text"),
    [
        ("-1234.5", "EUR", "−€1,234.50"),
        ("677", "JPY", "¥677"),
        ("0.0004", "USD", "$0.0004"),
        # CLDR gives these two no decimals, but ISO 4217 does.
        ("12.5", "IQD", "IQD\N{NO-BREAK SPACE}12.500"),
        ("3", "RSD", "RSD\N{NO-BREAK SPACE}3.00"),
    ],
)
def test_money_has_its_iso_places_and_is_never_rounded(amount, currency, text):
    assert money(amount, currency) == text


@pytest.mark.parametrize(
    ("start", "end", "zone", "text"),
    [
        ("2026-04-01", "2026-05-01", "UTC", "1 – 30 Apr 2026"),
        ("2026-03-31T22:00:00Z", "2026-06-30T22:00:00Z", "Europe/Berlin", "1 Apr – 30 Jun 2026"),
        ("2026-04-01", "2027-04-01", "UTC", "1 Apr 2026 – 31 Mar 2027"),
        ("2026-04-01", "2026-04-01", "UTC", "1 Apr 2026"),
    ],
)
def test_a_period_is_shown_by_its_last_day(start, end, zone, text):
    assert period(at(start), at(end), zone) == text


@pytest.mark.parametrize(
    ("number", "text"),
    [
        ("551.209677419355", "≈551.21"),
        ("66668", "66,668"),
        ("-1.250", "−1.25"),
        ("0.000012345", "≈0.0000123"),
        ("0", "0"),
    ],
)
def test_a_quantity_that_a_table_shortens_is_marked_and_never_becomes_zero(number, text):
    assert brief_quantity(number) == text
