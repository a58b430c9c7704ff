from datetime import timedelta

import pytest

from onerater.reports import unbilled
from onerater.reports.report import AsOf
from onerater.reports.unbilled import refresh_unbilled_totals, unbilled_totals, unbilled_usage
from tests.books import plan
from tests.contracts.shorthand import cancel, first, phase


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


@pytest.mark.parametrize(("is_credited", "in_all"), [(False, "155.00"), (True, "101.00")])
def test_fees_in_arrears_accrue_until_they_are_invoiced(books, is_credited, in_all):
    def unbilled_on(day=None):
        return [row.amount for row in unbilled_usage(books.engine, AsOf(as_of=day)).rows]

    books.catalog(plan(envelopes="1.00"))
    terms = first('discounts = [{ percent = "10", on = "fees" }]', seats=9)
    books.contract("fees_in_arrears = true" + terms + phase("2026-04-11", "seats = 18"))
    books.use(20, "2026-04-02")
    books.move_to("2026-04-16")
    # Ten days of 9 seats and five of 18, less a tenth, and the usage.
    assert unbilled_on() == ["74.00"]
    cancel(books, when="2026-04-21", credit_unused=is_credited)
    books.move_to("2026-04-21T12:00:00Z")
    assert unbilled_on() == [in_all]
    books.sweep("2026-04-22")
    assert (books.totals(), unbilled_on()) == ([in_all], [])
    # The seller's day ends two hours before the customer's.
    assert (unbilled_on("2026-04-15"), unbilled_on("2026-04-21")) == (["73.55"], [in_all])
