"""What our invoices and credit notes post. Every amount is worked out by hand."""

from tests.books import plan
from tests.journal.reading import balances, close, posted, revenue, rows
from tests.receivables.desk import ONE, credit_note, invoice


def test_a_fee_is_deferred_and_usage_is_accrued_by_their_days(books):
    books.catalog(plan(seat_price="30.00", envelopes="0.01"), tax="19")
    books.customer(country="DE")
    books.move_to("2026-04-21")
    books.subscribe(start="2026-04-21", seats=2)
    books.sweep()
    books.use(900, "2026-04-25")
    books.sweep("2026-05-21")
    assert posted(books) == [
        "2026-04-21 receivables deferred_revenue 60.00 plan:team",
        "2026-04-21 receivables tax 11.40",
        # 10 of 30 days.
        "2026-04-30 deferred_revenue revenue 20.00 plan:team",
        "2026-04-30 accrued_revenue revenue 3.00 meter:envelopes",
        "2026-05-20 deferred_revenue revenue 40.00 plan:team",
        "2026-05-20 accrued_revenue revenue 6.00 meter:envelopes",
        "2026-05-21 receivables accrued_revenue 9.00 meter:envelopes",
        "2026-05-21 receivables deferred_revenue 60.00 plan:team",
        "2026-05-21 receivables tax 13.11",
        # 11 of 31 days.
        "2026-05-31 deferred_revenue revenue 21.29 plan:team",
        "2026-06-20 deferred_revenue revenue 38.71 plan:team",
    ]
    assert {(r.tax_category, r.tax_percent, r.country, r.customer) for r in rows(books)} == {
        ("standard", 19, "DE", "acme")
    }
    assert [(row.entry, row.position) for row in rows(books, "invoice")] == [
        *((1, 1), (1, 2)),
        *((6, 1), (6, 2), (6, 3)),
    ]


def test_a_year_is_released_month_by_month_to_the_cent(books):
    books.catalog(plan(seat_price="100.00", interval="year"))
    books.subscribe()
    books.sweep()
    # The running total of 100 x days / 365 is rounded.
    assert list(dict(sorted(revenue(books).items())).values()) == [
        *("8.22", "8.49", "8.22", "8.49", "8.50", "8.22"),
        *("8.49", "8.22", "8.49", "8.50", "7.67", "8.49"),
    ]
    assert balances(books, "2026-06-30")["deferred_revenue"] == "-75.07"
    assert balances(books) == {"receivables": "100.00", "revenue": "-100.00"}


def test_a_credit_note_follows_the_days_of_what_it_credits(books):
    books.catalog(plan(seat_price="365.00", interval="year"), tax="19")
    books.subscribe()
    books.sweep()
    close(books, "2026-04-30")
    books.move_to("2026-06-10")
    credit_note(books, ONE, amount="73.00")
    assert posted(books, "credit_note") == [
        # A fifth of the 61 days of April and May, and of the other 304.
        "2026-06-10 accrued_revenue receivables 12.20 plan:team",
        "2026-06-10 deferred_revenue receivables 60.80 plan:team",
        "2026-06-10 tax receivables 13.87",
    ]
    # April is closed, so May takes its 6.00 as well as its own 6.20.
    months = revenue(books)
    assert (months["2026-04"], months["2026-05"], months["2026-06"]) == ("30.00", "18.80", "24.00")
    assert balances(books) == {"receivables": "347.48", "revenue": "-292.00", "tax": "-55.48"}


def test_a_one_off_charge_is_revenue_at_once(books):
    books.catalog(tax="19")
    invoice(books, "100.00", "50.00")
    assert posted(books) == [
        "2026-04-01 receivables revenue 150.00 charge",
        "2026-04-01 receivables tax 28.50",
    ]
