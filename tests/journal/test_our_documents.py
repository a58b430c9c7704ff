"""What our invoices and credit notes post. Every amount is worked out by hand."""

import json

import pytest

from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.receivables.reissuing import Reissue, reissue_invoice
from onerater.restore.forgotten.invoice_list import IssuedFile
from onerater.restore.forgotten.invoices import enter_invoices
from onerater.subscriptions.customers import update_customer
from tests.books import Books, plan
from tests.frames import run_command
from tests.journal.reading import balances, close, posted, revenue, rows
from tests.receivables.desk import ONE, TWO, credit_note, invoice, pay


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


def test_a_period_is_counted_in_the_days_of_its_subscription(books):
    books.catalog(plan(seat_price="30.00"))
    books.customer(timezone="Pacific/Auckland")
    books.subscribe()
    books.sweep()
    assert revenue(books) == {"2026-04": "30.00"}


def test_a_change_of_plan_moves_the_rest_of_the_period_to_the_new_one(books):
    books.catalog(plan(seat_price="30.00"), plan("plus", seat_price="60.00"))
    books.subscribe()
    books.sweep("2026-04-21")
    change_terms(books.engine, "acme-team", TermsChange(plan="plus"))
    books.sweep("2026-05-01")
    assert revenue(books, by="concat_ws(' ', extract(month FROM date), product)") == {
        "4 plan:team": "20.00",
        "4 plan:plus": "20.00",
        "5 plan:plus": "60.00",
    }


def test_discounts_and_a_shortfall_are_products_of_their_own(books):
    books.catalog(plan(seat_price="100.00", envelopes="1.00"))
    books.contract(
        '[[phases]]\nstart = 2026-04-01\nplan = "team"\nminimum = { amount = "50.00" }\n'
        'discounts = [{ percent = "10", on = "all" }]'
    )
    books.use(30, "2026-04-01")
    books.sweep()
    books.sweep("2026-05-01")
    assert revenue(books, by="product") == {
        "plan:team": "200.00",
        "fee_discount": "-20.00",
        "meter:envelopes": "30.00",
        "usage_discount": "-3.00",
        "shortfall": "23.00",
    }
    assert revenue(books) == {"2026-04": "140.00", "2026-05": "90.00"}


def test_a_reissue_moves_revenue_to_the_new_tax_and_keeps_its_months(books):
    books.catalog(plan(seat_price="100.00", interval="year"), tax="19")
    books.customer(country="DE")
    books.subscribe()
    books.sweep()
    months = revenue(books)
    books.move_to("2026-06-10")
    update_customer(books.engine, "acme", {"country": "FR", "vat_id": "FR40303265045"})
    reissue_invoice(books.engine, ONE, Reissue())
    assert revenue(books) == months
    by = "concat_ws(' ', product, tax_category, country)"
    assert revenue(books, by) == {"plan:team reverse_charge FR": "100.00"}
    assert balances(books) == {"receivables": "100.00", "revenue": "-100.00"}


def test_explain_shows_what_an_invoice_has_posted(books):
    books.catalog(tax="19")
    books.subscribe()
    books.sweep()
    pay(books, "11.90", ONE)
    printed = run_command(books.engine.settings, books.engine.clock, "explain", ONE).out
    assert [line.split() for line in printed.splitlines()[-4:]] == [
        ["2026-04-01", "1", "invoice", "receivables", "deferred_revenue", "10.00", "plan:team"],
        ["2026-04-01", "1", "invoice", "receivables", "tax", "1.90"],
        ["2026-04-01", "3", "payment", "bank", "receivables", "11.90"],
        ["2026-04-30", "2", "revenue", "deferred_revenue", "revenue", "10.00", "plan:team"],
    ]


def test_invoices_that_are_entered_after_a_restore_post_the_same(books, create_database):
    with create_database() as url:
        lost = Books(Engine.open(Settings(database_url=url), books.engine.clock))
        for each in books, lost:
            each.catalog(tax="19")
            each.subscribe(seats=3)
            each.sweep()
        lost.use(700, "2026-04-01")
        lost.move_to("2026-04-16")
        change_terms(lost.engine, "acme-team", TermsChange(seats=5))
        lost.sweep("2026-05-01")
        lost.move_to("2026-05-09")
        credit_note(lost, TWO, amount="20.00")
        reissue_invoice(lost.engine, ONE, Reissue())
        issued, journal = [each.model_dump(mode="json") for each in lost.invoices()], posted(lost)
        lost.engine.close()
    assert len(enter_invoices(books.engine, IssuedFile(json.dumps(issued).encode())).entered) == 4
    assert posted(books) == journal


@pytest.mark.parametrize("is_credited_first", [True, False])
def test_a_credit_leaves_nothing_deferred_for_days_that_a_cancellation_gave_back(
    books, is_credited_first
):
    books.catalog(plan(seat_price="3650.00", interval="year"))
    books.subscribe()
    books.sweep()
    books.move_to("2026-06-16")
    steps = [
        lambda: credit_note(books, ONE, amount="365.00"),
        lambda: cancel_subscription(
            books.engine, "acme-team", Cancellation(when="now", credit_unused=True)
        ),
    ]
    for step in steps if is_credited_first else reversed(steps):
        step()
    # 9.00 a day, and the credit for the 289 unused days at once.
    earned = {"2026-04": "270.00", "2026-05": "279.00", "2026-06": "-154.00"}
    assert revenue(books) == earned
    assert balances(books, "2026-06-30") == {"receivables": "395.00", "revenue": "-395.00"}
    reissue_invoice(books.engine, ONE, Reissue())
    assert revenue(books) == earned
