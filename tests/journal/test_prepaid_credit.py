"""A grant of 1,000 that was bought for 900 earns 0.90 for each unit that is drawn or expires."""

import pytest

from onerater.prepaid.withdrawing import Withdrawal, withdraw_grant
from onerater.receivables.reissuing import Reissue, reissue_invoice
from tests.journal.reading import balances, posted, revenue, rows
from tests.prepaid.shorthand import assert_sound, correct, grant, open_books


@pytest.fixture
def books(books):
    open_books(books, tax="19", seat_price=None).subscribe()
    return books


def draw_600(books, **more):
    grant(books, price="900", id="g", **more)
    books.use(600, "2026-04-01", id="april")
    books.sweep("2026-05-01")


def test_bought_credit_is_a_liability_until_it_is_drawn_or_expires(books):
    draw_600(books, expires_at="2026-06-01")
    assert balances(books)["prepaid_credit"] == "-360.00"
    books.sweep("2026-06-01")
    assert posted(books, "prepaid_draw", "prepaid_expiry", "prepaid_withdrawal") == [
        "2026-04-30 prepaid_credit revenue 540.00 prepaid",
        "2026-05-31 prepaid_credit revenue 360.00 prepaid",
    ]
    assert {row.tax_percent for row in rows(books)} == {19}
    assert revenue(books) == {"2026-04": "540.00", "2026-05": "360.00"}
    assert revenue(books, by="product") == {"meter:envelopes": "600.00", "prepaid": "300.00"}
    assert balances(books) == {"receivables": "1071.00", "revenue": "-900.00", "tax": "-171.00"}
    assert_sound(books)


def test_corrected_and_late_usage_move_revenue_between_the_draw_and_the_expiry(books):
    draw_600(books, expires_at="2026-06-01")
    books.sweep("2026-06-01")
    correct(books, "april", 100, "2026-04-01")
    books.sweep("2026-07-01")
    assert revenue(books) == {"2026-04": "90.00", "2026-05": "810.00"}
    books.use(200, "2026-04-02")
    books.sweep("2026-08-01")
    assert revenue(books) == {"2026-04": "270.00", "2026-05": "630.00"}
    assert rows(books, "prepaid_withdrawal") == []
    assert_sound(books)


def test_a_gift_is_no_revenue(books):
    grant(books, "500", expires_at="2026-05-01")
    books.use(600, "2026-04-01")
    books.sweep("2026-05-01")
    assert balances(books) == {"receivables": "119.00", "revenue": "-100.00", "tax": "-19.00"}


def test_a_withdrawal_with_its_credit_note_earns_nothing(books):
    draw_600(books)
    withdraw_grant(books.engine, "g", Withdrawal())
    assert posted(books, "credit_note", "prepaid_withdrawal") == [
        "2026-05-01 prepaid_credit receivables 360.00 prepaid",
        "2026-05-01 tax receivables 68.40",
    ]
    assert_sound(books)


def test_a_withdrawal_that_keeps_the_invoice_earns_the_rest(books):
    draw_600(books)
    books.move_to("2026-05-12")
    withdraw_grant(books.engine, "g", Withdrawal(keep_invoice=True))
    assert posted(books, "prepaid_withdrawal") == [
        "2026-05-12 prepaid_credit revenue 360.00 prepaid"
    ]
    assert_sound(books)


def test_reissuing_the_purchase_leaves_the_liability(books):
    bought = grant(books, price="900")
    reissue_invoice(books.engine, bought.invoice, Reissue())
    assert balances(books) == {
        "receivables": "1071.00",
        "prepaid_credit": "-900.00",
        "tax": "-171.00",
    }
    assert rows(books, "prepaid_withdrawal") == []
    assert_sound(books)


def test_thirds_of_a_grant_add_up_to_its_price(books):
    grant(books, "3", price="1")
    for month in 4, 5, 6:
        books.use(1, f"2026-0{month}-01")
        books.sweep(f"2026-0{month + 1}-01")
    assert revenue(books) == {"2026-04": "0.33", "2026-05": "0.34", "2026-06": "0.33"}
