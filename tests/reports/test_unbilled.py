from datetime import timedelta

import pytest

from onerater.reports import unbilled
from onerater.reports.report import AsOf
from onerater.reports.unbilled import refresh_unbilled_totals, unbilled_totals, unbilled_usage
from tests.books import plan


@pytest.fixture
def used(books):
    books.catalog(plan(envelopes="1.00"), plan("yen", "10", currency="JPY", envelopes="1"))
    for name, value in {"a": 500, "b": 9, "c": 10, "d": 0, "E": 9}.items():
        books.subscribe(name, name, "yen" if name == "a" else "team")
        books.use(value, "2026-04-01T00:00:00Z", customer=name)
    return books


def test_rows_go_by_currency_and_then_the_largest_first_across_batches(used, monkeypatch):
    monkeypatch.setattr(unbilled, "_BATCH_SIZE", 2)
    report = unbilled_usage(used.engine, AsOf())
    assert [(row.subscription, row.amount) for row in report.rows] == [
        ("c", "10.00"),
        ("E", "9.00"),
        ("b", "9.00"),
        ("a", "500"),
    ]
    assert [(t.currency, t.amount) for t in report.totals] == [("EUR", "28.00"), ("JPY", "500")]
    only = unbilled_usage(used.engine, AsOf(totals_only=True))
    assert (only.rows, only.totals) == ([], report.totals)


def test_larger_books_are_priced_less_often_unless_somebody_asks(used, monkeypatch):
    monkeypatch.setattr(unbilled, "_SUBSCRIPTIONS_PER_AGE_MAX", 2)
    used.sql("ANALYZE subscriptions")

    def is_priced_after(minutes, *age_max):
        used.move_to(used.engine.now() + timedelta(minutes=minutes))
        refresh_unbilled_totals(used.engine, *age_max)
        return unbilled_totals(used.engine).priced_at == used.engine.now()

    assert [is_priced_after(minutes) for minutes in (0, 29, 1)] == [True, False, True]
    assert is_priced_after(1, timedelta(0))
