"""Terms that read a period's fees: an amount on all, and a minimum that counts all."""

import pytest

from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.errors import InvalidInputError
from tests.books import plan
from tests.corrections.shorthand import assert_sound, reissue, set_seats
from tests.receivables.desk import ONE, credit_note
from tests.stages.shorthand import for_period, phase, sign

HUNDRED_OFF_ALL = 'discounts = [{ amount = "100.00", on = "all" }]\n'
HUNDRED_OFF_FEES_THEN_ALL = HUNDRED_OFF_ALL.replace("[", '[{ amount = "100.00", on = "fees" }, ')


@pytest.mark.parametrize(
    ("seat_price", "off_fees", "off_usage"),
    [("60.00", "-60.00", "-40.00"), ("150.00", "-100.00", None)],
)
def test_an_amount_off_all_comes_off_the_fees_first(books, seat_price, off_fees, off_usage):
    sign(books, HUNDRED_OFF_ALL, seat_price=seat_price)
    assert books.amounts() == [seat_price, off_fees]
    books.use(70, "2026-04-03")
    books.sweep("2026-05-01")
    assert for_period(books).get("discount") == off_usage
    assert_sound(books)


def test_usage_gets_what_prorated_fees_leave_of_an_amount_after_a_percentage(books):
    off = 'discounts = [{ percent = "50", on = "fees" }, { amount = "100.00", on = "all" }]\n'
    sign(books, off + phase("2026-04-16", "seats = 5"), seat_price="60.00")
    books.use(70, "2026-04-03")
    books.sweep("2026-05-01")
    # Half of the fees of 180 is left, and takes 90 of the 100.
    assert for_period(books)["discount"] == "-10.00"
    assert_sound(books)


def test_usage_gets_what_the_fees_before_a_pause_leave_of_an_amount(books):
    pause = "pauses = [{ start = 2026-04-16 }]"
    sign(books, HUNDRED_OFF_FEES_THEN_ALL, seat_price="300.00", top=pause)
    books.use(500, "2026-04-03")
    books.sweep("2026-05-01")
    # Half a month's fees take half of each amount.
    assert for_period(books)["discount"] == "-50.00"
    assert_sound(books)


@pytest.mark.parametrize(("credit_unused", "off_usage"), [(True, "-40.00"), (False, "-30.00")])
def test_usage_gets_what_the_fees_that_an_end_keeps_leave_of_an_amount(
    books, credit_unused, off_usage
):
    sign(books, HUNDRED_OFF_FEES_THEN_ALL, seat_price="120.00")
    books.sweep("2026-06-01")
    books.move_to("2026-06-16")
    books.use(500, "2026-06-03")
    request = Cancellation(when="now", credit_unused=credit_unused)
    cancel_subscription(books.engine, "acme-team", request)
    books.sweep()
    # Of half a month's 50, fees of 60 take 10, and fees of 120 take 20.
    assert for_period(books, "2026-06-01")["discount"] == off_usage
    assert_sound(books)


def test_a_minimum_that_counts_all_includes_the_periods_own_fees(books):
    terms = 'minimum = { amount = "2000.00", counts = "all" }\n'
    terms += 'discounts = [{ percent = "10", on = "all" }]\n'
    sign(books, terms + phase("2026-04-16", "seats = 3"), seat_price="100.00")
    books.use(1000, "2026-04-03")
    books.sweep("2026-05-01")
    assert for_period(books)["shortfall"] == "920.00"
    assert_sound(books)


def test_fees_that_a_credit_note_kept_from_being_given_back_count_as_billed(books):
    terms = 'minimum = { amount = "1000.00", counts = "all" }\n'
    sign(books, terms + phase("2026-05-01", 'clear = ["minimum"]'), seat_price="300.00")
    credit_note(books)
    set_seats(books, 0)
    books.sweep("2026-05-01")
    assert_sound(books)
    books.sweep("2026-06-01")
    assert for_period(books) == {"shortfall": "700.00"}
    assert_sound(books)


@pytest.mark.parametrize(("credit_unused", "shortfall"), [(True, "300.00"), (False, "100.00")])
def test_a_period_cut_short_counts_the_fees_that_it_keeps(books, credit_unused, shortfall):
    sign(books, 'minimum = { amount = "1000.00", counts = "all" }', seat_price="400.00")
    books.sweep("2026-06-01")
    books.move_to("2026-06-16")
    request = Cancellation(when="now", credit_unused=credit_unused)
    cancel_subscription(books.engine, "acme-team", request)
    books.sweep()
    assert for_period(books, "2026-06-01") == {"shortfall": shortfall}
    assert_sound(books)


def test_a_yearly_fee_counts_towards_each_month_by_its_length(books):
    yearly = plan(seat_price="3650.00", interval="year", more='usage_interval = "month"')
    sign(books, 'minimum = { amount = "1000.00", counts = "all" }', plans=[yearly])
    books.sweep("2026-05-01")
    assert for_period(books) == {"shortfall": "700.00"}
    assert_sound(books)


def test_an_amount_on_all_is_refused_where_fees_and_usage_have_different_periods(books):
    yearly = plan(interval="year", more='usage_interval = "month"', envelopes="1")
    with pytest.raises(InvalidInputError, match=r"phases\[1\]\.discounts"):
        sign(books, HUNDRED_OFF_ALL, plans=[yearly])


def test_fees_that_were_billed_elsewhere_cannot_be_counted(books):
    terms, top = 'minimum = { amount = "1000.00", counts = "all" }', "billed_through = 2026-05-01"
    with pytest.raises(InvalidInputError, match=r"phases\[1\]\.minimum\.counts"):
        sign(books, terms, seat_price="10.00", top=top)


def test_fees_in_arrears_count_on_the_invoice_that_bills_them(books):
    terms = HUNDRED_OFF_ALL + 'minimum = { amount = "50.00", counts = "all" }'
    sign(books, terms, seat_price="60.00", top="fees_in_arrears = true")
    books.use(70, "2026-04-03")
    books.sweep("2026-05-01")
    assert books.amounts() == ["60.00", "-60.00", "70.00", "-40.00", "20.00"]
    assert_sound(books)


def test_discounted_fees_are_reissued_with_their_discount_and_prorated_net_of_it(books):
    sign(books, 'discounts = [{ percent = "20", on = "all" }]', seat_price="300.00", tax="19")
    assert [line.amount for line in reissue(books, ONE).invoice.lines] == ["300.00", "-60.00"]
    set_seats(books, 0)
    books.sweep("2026-05-01")
    assert (books.totals()[-1], books.billed()) == ("-28.56", 216)
    assert_sound(books)
