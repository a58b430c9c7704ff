"""Revenue and deferred revenue, worked by hand. The yearly plan earns 1.00 a day."""

from decimal import Decimal

import pytest

from onerater.reports.deferred_revenue import deferred_revenue
from onerater.reports.report import Between
from onerater.reports.revenue import revenue_report
from tests.books import plan
from tests.currencies.shorthand import rate
from tests.journal.reading import balances, close
from tests.prepaid.shorthand import grant
from tests.receivables.desk import ONE, credit_note
from tests.reports.rendering import table

REVENUE = "month currency product amount accounting_amount missing_rate"
MOVES = "account opening added released closing"
SCHEDULE = "earned in_1_month in_2_to_3_months in_4_to_12_months later"
YEARLY = plan("yearly", "365.00", "year")


def revenue(books, first="2026-04-01", last="2026-05-31"):
    return revenue_report(books.engine, Between(first_day=first, last_day=last))


def deferred(books, last, first=None):
    return deferred_revenue(books.engine, Between(first_day=first, last_day=last))


def test_revenue_of_both_raters_is_in_the_month_that_earned_it(stripe_books):
    books = stripe_books
    books.catalog(plan(envelopes="1.00"), YEARLY, tax="19")
    books.subscribe_in_stripe(seats=2)
    books.subscribe("b", "b", "yearly")
    books.sweep()
    books.use(50, "2026-04-01")
    books.move_to("2026-05-02")
    report = revenue(books, last=None)
    assert table(report.rows + report.totals, REVENUE) == [
        "2026-04 EUR meter:envelopes 50.00 50.00 None",
        "2026-04 EUR plan:team 20.00 20.00 None",
        "2026-04 EUR plan:yearly 30.00 30.00 None",
        "2026-05 EUR plan:team 20.00 20.00 None",
        "2026-05 EUR plan:yearly 31.00 31.00 None",
        "None EUR None 151.00 151.00 None",
    ]
    assert table(deferred(books, "2026-05-31").rows, f"product {MOVES}") == [
        "plan:team deferred_revenue 0.00 20.00 20.00 0.00",
        "plan:yearly deferred_revenue 335.00 0.00 31.00 304.00",
    ]


def test_a_missing_rate_is_named_and_one_that_comes_after_the_closing_counts_from_then(books):
    books.catalog(plan(), plan("us", "365.00", "year", "USD"))
    books.subscribe(), books.subscribe("us", "us", "us"), books.sweep()
    april = ["2026-04 EUR plan:team 10.00 10.00 None"]
    april += ["2026-04 USD plan:us 30.00 None 2026-04-01 USD/EUR"]
    assert table(revenue(books, last="2026-04-30").rows, REVENUE) == april
    books.move_to("2026-05-02"), close(books, "2026-04-30"), rate(books, "1.25", "2026-04-01")
    assert table(revenue(books).rows, REVENUE) == [*april, "2026-05 USD plan:us 31.00 48.80 None"]
    worth = "closing accounting_closing missing_rate"
    assert table(deferred(books, "2026-04-30").rows, worth)[-1] == "335.00 None 2026-04-01 USD/EUR"
    assert table(deferred(books, "2026-05-31").rows, worth) == ["304.00 243.20 None"]


@pytest.fixture
def yearly(books):
    books.catalog(YEARLY)
    books.subscribe(plan="yearly"), books.sweep()
    return books


def test_deferred_revenue_is_right_on_any_day_and_is_the_journals(yearly):
    yearly.move_to("2026-06-01")
    credit_note(yearly, ONE)
    for day, moves, schedule in [
        ("2026-04-01", "0.00 365.00 0.00 365.00", "1.00 29.00 61.00 274.00 0.00"),
        ("2026-04-30", "0.00 365.00 30.00 335.00", "0.00 31.00 61.00 243.00 0.00"),
        ("2026-05-10", "335.00 0.00 0.00 335.00", "10.00 21.00 61.00 243.00 0.00"),
        ("2026-06-15", "304.00 -304.00 0.00 0.00", "0.00 0.00 0.00 0.00 0.00"),
    ]:
        [total] = deferred(yearly, day).totals
        assert table([total], f"{MOVES} {SCHEDULE}") == [f"deferred_revenue {moves} {schedule}"]
        assert -Decimal(balances(yearly, day).get("deferred_revenue", 0)) == Decimal(total.closing)
    assert deferred(yearly, "2026-03-31").totals == []


def test_the_schedule_goes_by_calendar_months(books):
    books.catalog(YEARLY)
    books.subscribe(plan="yearly", start="2026-04-11"), books.sweep("2026-04-11")
    assert table(deferred(books, "2026-04-11").rows, SCHEDULE) == ["1.00 19.00 61.00 274.00 10.00"]


def test_prepaid_credit_is_apart_and_has_no_schedule(books):
    books.catalog(plan(envelopes="1.00"))
    books.subscribe(), books.sweep()
    grant(books, price="900")
    books.use(600, "2026-04-01"), books.sweep("2026-05-01")
    assert table(deferred(books, "2026-05-01", "2026-04-01").totals, f"{MOVES} {SCHEDULE}") == [
        "deferred_revenue 0.00 20.00 10.00 10.00 0.32 9.68 0.00 0.00 0.00",
        "prepaid_credit 0.00 900.00 540.00 360.00 0.00 0.00 0.00 0.00 0.00",
    ]
