import pytest

from onerater.errors import NotFoundError, RefusedError
from tests.books import METERS, plan


def test_applying_shows_the_difference_and_a_repeat_makes_no_version(books):
    books.catalog(plan(envelopes="0.01"))
    change = books.catalog(plan(envelopes="0.02"))
    assert [(d.key, d.before, d.after) for d in change.differences] == [
        ("plans.team.usage.envelopes.price", "0.01", "0.02")
    ]
    repeat = books.catalog(plan(envelopes="0.02"))
    assert (change.version, repeat.version, repeat.applied) == (2, 2, False)


def test_a_new_price_applies_to_periods_that_start_after_it(books):
    books.catalog(plan(seat_price="10"))
    books.subscribe(start="2026-03-01")
    books.move_to("2026-04-02")
    books.catalog(plan(seat_price="12"))
    books.sweep("2026-05-01")
    assert books.totals() == ["10.00", "10.00", "12.00"]


def test_a_plan_taken_off_sale_goes_on_billing_those_who_have_it(books):
    books.catalog(plan(envelopes="1"))
    books.subscribe()
    books.catalog(plan("plus"))
    books.use(2, "2026-04-02")
    books.sweep("2026-05-01")
    assert books.totals() == ["10.00", "12.00"]
    with pytest.raises(NotFoundError, match="its plans are: plus"):
        books.subscribe("second")


def test_what_stored_periods_and_events_mean_cannot_be_redefined(books):
    books.catalog()
    with pytest.raises(RefusedError, match="currency, interval"):
        books.catalog(plan(interval="year"))
    with pytest.raises(RefusedError, match="aggregation cannot change"):
        books.catalog(meters=METERS.replace('"sum"', '"peak"'))
