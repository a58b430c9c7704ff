"""Billing on the first of the month, and fees in arrears."""

import pytest

from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.errors import RefusedError
from tests.books import at, plan
from tests.corrections.shorthand import assert_sound, cancel
from tests.fees.shorthand import TEAM, TWENTY_PERCENT, amounts_of, change, subscribed


def periods(books, kind):
    return [(x.period_start, x.period_end) for x in books.lines(kind) if x.item != "base"]


def test_the_first_period_is_prorated_up_to_the_first_of_the_month(books):
    books.move_to("2026-04-21")
    discount = {"discounts": [{"amount": "30"}]}
    subscribed(books, start="2026-04-21", bill_on_first_of_month=True, agreed=discount)
    books.use(700, "2026-04-21")
    change(books, "2026-04-26", seats=16)
    books.sweep("2026-05-01")

    assert amounts_of(books, 0) == ["20.00", "33.33", "-10.00"]
    assert amounts_of(books) == ["60.00", "160.00", "-30.00", "-16.67", "26.67", "7.00"]
    assert periods(books, "usage") == [(at("2026-04-21"), at("2026-05-01"))]
    assert_sound(books)


def test_the_first_is_the_customers_and_follows_a_trial(books):
    books.catalog()
    books.customer(timezone="Europe/Berlin")
    books.subscribe(seats=31, start="2026-04-20", trial_days=21, bill_on_first_of_month=True)
    books.sweep("2026-06-01")

    assert books.amounts() == ["210.00", "310.00"]
    assert periods(books, "subscription")[0] == (at("2026-05-10T22:00Z"), at("2026-05-31T22:00Z"))
    assert_sound(books)


def test_another_interval_chosen_in_the_trial_is_billed_on_the_first_too(books):
    yearly = plan("yearly", "365.00", "year")
    subscribed(books, plan(), yearly, seats=1, trial_days=15, bill_on_first_of_month=True)
    change(books, "2026-04-05", plan="yearly")
    books.sweep("2026-04-16")

    assert books.amounts() == ["350.00"]
    assert periods(books, "subscription") == [(at("2026-04-16"), at("2027-04-01"))]
    assert_sound(books)


def test_a_short_first_period_has_the_price_of_its_own_start(books):
    books.catalog()
    books.move_to("2026-04-10")
    books.catalog(plan(seat_price="20.00"))
    books.subscribe(start="2026-04-16", bill_on_first_of_month=True)
    books.sweep("2026-04-16")

    assert books.amounts() == ["10.00"]
    assert_sound(books)


def test_an_import_may_be_billed_through_the_first(books):
    subscribed(books, start="2026-02-10", billed_through="2026-04-01", bill_on_first_of_month=True)

    assert books.amounts() == ["60.00", "100.00"]
    assert_sound(books)


def test_fees_in_arrears_are_billed_with_their_periods_usage_and_changes(books):
    subscribed(books, fees_in_arrears=True, agreed={"discounts": TWENTY_PERCENT})
    books.use(500, "2026-04-01")
    outcome = change(books, "2026-04-16", seats=4)
    books.sweep("2026-04-30")
    assert books.invoices() == []
    books.sweep("2026-05-01")

    [invoice] = books.invoices()
    assert amounts_of(books) == ["60.00", "100.00", "-32.00", "-50.00", "20.00", "6.00", "5.00"]
    assert [each.total for each in outcome.invoices] == [invoice.total] == ["109.00"]
    assert_sound(books)
    with pytest.raises(RefusedError, match="in arrears"):
        change(books, "2026-05-02", seats=5, invoice_now=True)


def test_a_change_waits_for_its_periods_fees_past_earlier_usage_invoices(books):
    quarterly = plan(interval="quarter", more='usage_interval = "month"', envelopes="0.01")
    subscribed(books, quarterly, seats=91, fees_in_arrears=True)
    change(books, "2026-04-11", seats=182)
    books.sweep("2026-06-01")
    assert_sound(books)
    books.sweep("2026-07-01")

    assert books.amounts() == ["910.00", "-810.00", "1620.00"]
    assert_sound(books)


def test_in_arrears_an_end_bills_the_last_period_whole_or_as_far_as_it_was_used(books):
    subscribed(books, TEAM, fees_in_arrears=True)
    books.subscribe("whole", seats=10, fees_in_arrears=True)
    cancel(books, "2026-04-16")
    cancel_subscription(books.engine, "whole", Cancellation(when="now"))
    books.sweep("2026-06-01")

    assert books.totals() == ["80.00", "160.00"]
    assert_sound(books)
