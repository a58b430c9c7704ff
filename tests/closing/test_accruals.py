"""Each closed month has the revenue that it earned, and none is counted twice."""

import pytest

from onerater.audit.run import audit
from onerater.closing.accruing import Accruing
from tests.books import plan
from tests.closing.shorthand import accrued, close, mid_month, reopen
from tests.currencies.shorthand import rate, worth
from tests.early.shorthand import early
from tests.journal.reading import balances, posted, revenue, rows
from tests.prepaid.shorthand import grant
from tests.stripe_books import stripe_books  # noqa: F401


def test_running_usage_is_accrued_as_used_and_the_invoice_does_not_count_it_again(books):
    mid_month(books, tax="19")
    trial = close(books, dry_run=True)
    assert (trial.result, rows(books)) == ("would_close", [])
    assert close(books).accruals == trial.accruals
    assert posted(books) == [
        "2026-04-30 accrued_revenue revenue 100.00 meter:envelopes",
        "2026-05-01 revenue accrued_revenue 100.00 meter:envelopes",
    ]
    assert {(row.tax_category, row.tax_percent) for row in rows(books)} == {("standard", 19)}
    books.sweep("2026-05-15")
    assert revenue(books) == {"2026-04": "100.00", "2026-05": "40.00"}
    assert "accrued_revenue" not in balances(books)
    assert audit(books.engine).passed


def test_what_an_invoice_has_accrued_already_is_not_accrued_again(books):
    mid_month(books).sweep("2026-05-15")
    assert accrued(close(books)) == []
    assert revenue(books) == {"2026-04": "74.67", "2026-05": "65.33"}


def test_an_invoice_raised_while_the_month_is_priced_is_not_accrued_too(books, monkeypatch):
    mid_month(books).move_to("2026-05-15")
    draft_all = Accruing.draft_all
    monkeypatch.setattr(Accruing, "draft_all", lambda self: (draft_all(self), books.sweep()))
    assert accrued(close(books)) == []
    assert revenue(books) == {"2026-04": "74.67", "2026-05": "65.33"}


@pytest.mark.parametrize("days", [["06-30"], ["04-30", "05-31", "06-30"]])
def test_months_closed_together_or_singly_each_have_their_own_usage(books, days):
    mid_month(books, plan(seat_price=None, interval="year", envelopes="1.00")).move_to("2026-07-02")
    books.use(7, "2026-06-30T21:59:59Z")
    books.use(1000, "2026-06-30T22:00:00Z")
    for day in days:
        close(books, f"2026-{day}")
    assert revenue(books, "least(to_char(date, 'MM'), '07')") == {
        "04": "100.00",
        "05": "40.00",
        "06": "7.00",
        "07": "-147.00",
    }


def test_an_ended_period_that_is_not_invoiced_is_shared_by_days_as_its_invoice_will_be(books):
    mid_month(books).move_to("2026-06-02")
    assert accrued(close(books, "2026-05-31", "invoices_due")) == [
        "2026-04-30 meter:envelopes 74.67",
        "2026-05-31 meter:envelopes 140.00",
    ]
    books.sweep()
    assert revenue(books) == {"2026-04": "74.67", "2026-05": "65.33"}


def test_usage_that_came_late_for_a_billed_period_is_accrued(books):
    mid_month(books).sweep("2026-05-15")
    books.use(30, "2026-04-21")
    assert accrued(close(books)) == ["2026-04-30 meter:envelopes 16.00"]


@pytest.mark.parametrize("invoiced_on", ["2026-04-25", "2026-05-03"])
def test_what_was_invoiced_early_counts_towards_the_month(books, invoiced_on):
    books.move_to("2026-04-15")
    books.catalog(plan(seat_price=None, envelopes="1.00"))
    books.subscribe(start="2026-04-15")
    books.sweep(invoiced_on)
    books.use(90, "2026-04-20")
    early(books)
    books.move_to("2026-05-05")
    books.use(10, "2026-04-28")
    close(books)
    books.sweep("2026-05-15")
    assert revenue(books) == {"2026-04": "100.00"}


def test_fees_in_arrears_are_accrued_for_the_time_that_has_passed(books):
    books.move_to("2026-04-16")
    books.catalog(plan(seat_price="30.00"), seller='timezone = "UTC"\n')
    books.contract(
        'fees_in_arrears = true\n[[phases]]\nstart = 2026-04-16\nplan = "team"\nseats = 2'
    )
    books.sweep("2026-05-05")
    assert accrued(close(books)) == ["2026-04-30 plan:team 30.00"]
    books.sweep("2026-05-16")
    assert revenue(books) == {"2026-04": "30.00", "2026-05": "30.00"}


def test_usage_that_prepaid_credit_will_pay_for_adds_no_revenue_before_it_is_drawn(books):
    grant(mid_month(books), "70")
    assert accrued(close(books)) == [
        "2026-04-30 meter:envelopes 100.00",
        "2026-04-30 prepaid -70.00",
    ]


def test_usage_on_stripe_is_accrued_in_the_same_way(stripe_books):  # noqa: F811
    books = stripe_books
    books.catalog(plan(envelopes="1.00"))
    books.move_to("2026-04-15")
    books.subscribe_in_stripe()
    books.move_to("2026-05-05")
    books.use(100, "2026-04-20")
    books.use(40, "2026-05-02")
    assert close(books, dry_run=True).result == "would_refuse"
    books.reconcile()
    assert accrued(close(books)) == ["2026-04-30 meter:envelopes 100.00"]
    books.work("2026-05-15T02:00:00Z")
    earned = revenue(books, "concat(product, to_char(date, ' MM'))")
    assert (earned["meter:envelopes 04"], earned["meter:envelopes 05"]) == ("100.00", "40.00")
    assert audit(books.engine).passed


def test_closing_again_after_a_reopening_accrues_once(books):
    close(mid_month(books))
    reopen(books)
    assert revenue(books) == {}
    books.use(5, "2026-04-22")
    assert accrued(close(books)) == ["2026-04-30 meter:envelopes 105.00"]
    assert revenue(books) == {"2026-04": "105.00", "2026-05": "-105.00"}
    assert audit(books.engine).passed


def test_a_reopened_month_gets_back_its_share_of_an_invoice_raised_while_it_was_closed(books):
    close(mid_month(books))
    books.sweep("2026-05-15")
    reopen(books)
    close(books)
    assert revenue(books) == {"2026-04": "74.67", "2026-05": "65.33"}
    assert audit(books.engine).passed


def test_a_foreign_accrual_is_reversed_and_cancelled_at_its_own_rate(books):
    mid_month(books, plan(seat_price=None, envelopes="1.00", currency="USD"))
    rate(books, "1.25", "2026-04-30")
    rate(books, "2", "2026-05-01")
    close(books)
    assert worth(books, last="2026-04-30") == {"accrued_revenue": "80.00", "revenue": "-80.00"}
    assert worth(books) == {}
    rate(books, "1.6", "2026-04-30")
    reopen(books)
    assert (worth(books, last="2026-04-30"), worth(books)) == ({}, {})
    assert audit(books.engine).passed


@pytest.mark.parametrize(
    ("damage", "kind"),
    [
        ("DELETE FROM journal WHERE kind = 'accrual_reversed'", "accrual_posted"),
        ("UPDATE accrual_parts SET amount = 99", "accrual_posted"),
        ("INSERT INTO accruals (day, currency) VALUES ('2026-04-30', 'EUR')", "accrual_day"),
        ("DELETE FROM closings", "accrual_day"),
    ],
)
def test_the_audit_finds_a_damaged_accrual(books, damage, kind):
    close(mid_month(books))
    books.sql(f"BEGIN; SET LOCAL session_replication_role = replica; {damage}; COMMIT")
    assert [each.kind for each in audit(books.engine).violations] == [f"audit_{kind}"]
