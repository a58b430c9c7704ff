"""Minimums and recurring credit where Stripe ends a subscription, and where another follows it."""

import pytest

from tests.books import at, plan
from tests.prepaid.shorthand import remaining
from tests.stripe.test_usage_terms import sent, sign

WITH_FEES = 'minimum = { amount = "900.00", counts = "all" }\n'
# 100.00 for each of its 91 days.
FOR_A_QUARTER = """minimum = { amount = "9100.00", per = "phase" }
[[phases]]
start = 2026-07-01
clear = ["minimum"]
"""


@pytest.fixture
def books(stripe_books):
    stripe_books.catalog(plan(envelopes="1.00"))
    return stripe_books


def end_on_11_april(books, terms, **how):
    """Subscribes with 300.00 of fees, uses 100.00 and cancels. Returns Stripe's customer."""
    stripe_id = books.subscribe_in_stripe(seats=30)
    sign(books, terms)
    books.use(100, "2026-04-02")
    books.move_to("2026-04-11")
    customer = books.cancel_in_stripe(stripe_id, **how)["customer"]
    books.work()
    return customer


def come_back(books, customer, time, **more):
    books.work(time)
    books.subscribe_in_stripe(seats=30, stripe_customer=customer, **more)


def test_fees_that_stripe_gives_back_at_the_end_do_not_count(books):
    end_on_11_april(books, WITH_FEES, prorate=True, invoice_now=True)
    books.work("2026-04-12")
    assert sent(books) == [["100.00"], ["100.00"]]
    books.assert_sound()


def test_fees_count_only_on_their_own_side_of_a_lapse(books):
    customer = end_on_11_april(books, WITH_FEES)
    come_back(books, customer, "2026-04-21")
    books.work("2026-05-22")
    assert sent(books) == [["100.00"], ["600.00"]]
    books.assert_sound()


@pytest.mark.parametrize(
    ("back", "more", "owed"),
    [
        ("2026-04-11", {}, 9100),
        ("2026-05-01", {}, 7100),
        ("2026-05-01", {"trial_end": at("2026-05-11")}, 6100),
        ("2026-07-05", {}, 1000),
    ],
)
def test_a_minimum_per_phase_is_owed_once_and_not_for_a_lapse(books, back, more, owed):
    customer = end_on_11_april(books, FOR_A_QUARTER)
    assert sent(books) == [["100.00", "900.00"]]
    come_back(books, customer, back, **more)
    books.work("2026-08-12")
    assert sum(map(float, books.usage_in_stripe())) == owed
    books.assert_sound()


def test_a_lapse_is_granted_no_credit(books):
    customer = end_on_11_april(books, 'prepaid = { amount = "150.00", roll_over = true }')
    come_back(books, customer, "2026-06-10")
    books.work("2026-07-11")
    assert sorted(remaining(books)) == ["150.00", "150.00", "50.00"]
    books.assert_sound()
