"""Rates on Stripe's invoices."""

import pytest

from onerater.restore.stripe_usage import adopt_tags, release_usage
from tests.books import plan
from tests.dimensions.shorthand import billed, sell, unit, use, use_the_worked_case
from tests.stripe.test_restore import losing_everything_since_now


@pytest.fixture
def books(stripe_books):
    sell(stripe_books)
    return stripe_books


def test_each_rate_is_a_line_and_a_correction_credits_its_own(books):
    books.subscribe_in_stripe(seats=5)
    use_the_worked_case(books)
    books.work("2026-05-03")
    books.void("e0002")
    books.work("2026-06-02")
    assert books.usage_in_stripe() == ["22.50", "70.00", "6.00", "-6.00"]
    charged, correction = [line for line in books.lines() if line.rate and "premium" in line.rate]
    assert [each.position for each in correction.corrects] == [charged.position]
    billed(books)
    books.assert_sound()


def test_seats_that_we_hear_of_late_change_the_allowance(books):
    sell(books, plan(seat_price=None, envelopes=unit(1, "included_per_seat = 10")))
    stripe_id = books.subscribe_in_stripe(seats=2)
    use(books, 100, "2026-04-02")
    books.move_to("2026-04-10")
    books.is_deaf = True
    books.change_in_stripe(stripe_id, seats=6, proration_behavior="none")
    books.move_to("2026-04-12")
    books.change_in_stripe(stripe_id, seats=2, proration_behavior="none")
    books.is_deaf = False
    books.work("2026-05-03")
    assert books.usage_in_stripe() == ["80.00"]
    books.reconcile()
    books.work("2026-06-02")
    assert books.usage_in_stripe() == ["80.00", "-40.00"]
    billed(books)


def test_lines_that_a_restore_forgot_are_adopted_at_their_rates(books, create_database):
    books.subscribe_in_stripe(seats=5)
    books.move_to("2026-04-10")
    events = [(1000, "DE"), (400, "FR")]
    with losing_everything_since_now(books, create_database):
        for value, country in events:
            books.use(value, "2026-04-10", id=country, properties={"country": country})
        books.move_to("2026-05-03")
    books.reconcile()
    assert adopt_tags(books.engine).measurements == 2
    assert "(country: DE) from" in release_usage(books.engine).refused["acme-team"]
    for value, country in events:
        books.use(value, "2026-04-10", id=country, properties={"country": country})
    use(books, 100, "2026-04-11", "DE")
    assert release_usage(books.engine).subscriptions == ["acme-team"]
    books.work()
    books.work("2026-06-02")
    assert books.usage_in_stripe() == ["22.50", "70.00", "7.00"]
    books.assert_sound()
    books.engine.close()
