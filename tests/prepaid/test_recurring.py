"""Credit that a plan or a phase grants each period."""

import pytest

from onerater.errors import InvalidInputError
from onerater.prepaid.views import list_grants
from tests.prepaid.shorthand import assert_sound, open_books, remaining


def three_months(books):
    for value, day, swept in (30, "04-10", "05-01"), (150, "05-10", "06-01"), (0, "06-10", "07-01"):
        books.move_to(f"2026-{day}")
        books.use(value, f"2026-{day}")
        books.sweep(f"2026-{swept}")
        books.sweep()


@pytest.mark.parametrize(
    ("roll_over", "billed", "left"),
    [
        ("false", 50, ["0.00", "0.00", "0.00", "100.00"]),
        ("true", 0, ["0.00", "20.00", "100.00", "100.00"]),
    ],
)
def test_a_plan_grants_once_as_each_period_begins(books, roll_over, billed, left):
    open_books(books, more=f'prepaid = {{ amount = "100", roll_over = {roll_over} }}').subscribe()
    books.sweep()
    assert remaining(books) == ["100.00"]
    three_months(books)
    assert (books.billed("usage"), remaining(books)) == (billed, left)


def test_late_usage_draws_on_its_own_periods_grant_and_makes_no_other(books):
    open_books(books, more='prepaid = { amount = "100" }').subscribe()
    three_months(books)
    books.use(80, "2026-04-11")
    books.sweep("2026-08-01")
    grants = list_grants(books.engine, "acme").items
    assert [each.drawn for each in grants] == ["100.00", "100.00", "0.00", "0.00", "0.00"]
    assert books.billed("usage") == 60


def test_a_sweep_that_catches_up_grants_each_period_but_the_trial(books):
    open_books(books, more='prepaid = { amount = "100" }').subscribe(trial_days=30)
    books.move_to("2026-07-01")
    books.use(130, "2026-05-10")
    books.use(20, "2026-06-10")
    books.sweep()
    assert (books.billed("usage"), remaining(books)) == (30, ["0.00", "0.00", "100.00"])


def test_a_phase_grants_in_place_of_its_plan(books):
    open_books(books, more='prepaid = { amount = "100" }')
    books.contract(
        """
        [[phases]]
        start = 2026-04-01
        plan = "team"
        [[phases]]
        start = 2026-05-01
        prepaid = { amount = "140" }
        """
    )
    three_months(books)
    amounts = [each.amount for each in list_grants(books.engine, "acme").items]
    assert (books.billed("usage"), amounts) == (10, ["100.00", "140.00", "140.00", "140.00"])
    assert_sound(books)


def test_a_plan_grants_in_each_of_its_currencies_or_in_none(books):
    dollars = 'currencies.USD.usage.envelopes = { model = "unit", price = "1" }'
    with pytest.raises(InvalidInputError, match="price prepaid in both EUR and"):
        open_books(books, seat_price=None, more=f'prepaid = {{ amount = "100" }}\n{dollars}')
