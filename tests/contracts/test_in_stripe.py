from decimal import Decimal

import pytest

from onerater.errors import RefusedError
from tests.contracts.shorthand import open_findings, phase

TERMS = "committed_until = 2026-08-01" + phase("2026-04-01", 'minimum = { amount = "50.00" }')


def test_a_contract_on_stripes_subscription_has_only_usage_terms(stripe_books):
    books = stripe_books
    books.catalog()
    stripe_id = books.subscribe_in_stripe(seats=2)
    for key in (
        "seats = 3",
        'seat_price = "7.00"',
        'base_price = "7.00"',
        "addons = { sso = 1 }",
        'discounts = [{ percent = "5", on = "all" }]',
        'discounts = [{ amount = "5", on = "fees" }]',
    ):
        with pytest.raises(RefusedError, match=rf"phases\[1\].{key.split()[0]}: Stripe bills"):
            books.contract(TERMS + key)
    with pytest.raises(RefusedError, match="pauses: Stripe bills"):
        books.contract("pauses = [{ start = 2026-05-01 }]\n" + TERMS)
    assert books.sql("SELECT id FROM contracts") == []

    outcome = books.contract(TERMS + 'plan = "team"\nseats = 2')
    assert (outcome.waiting, outcome.usage_for_stripe) == (None, "50.00")
    with pytest.raises(RefusedError, match=r"phases\[1\].minimum: .* committed until"):
        books.contract(TERMS.replace("50.00", "40.00"))
    books.use(1000, "2026-04-01T12:00")
    books.work("2026-05-01T03:00")
    assert books.billed("usage") == 50
    books.assert_sound()

    assert open_findings(books, "ended_inside_term") == []
    books.change_in_stripe(stripe_id, cancel_at_period_end=True)
    assert open_findings(books, "ended_inside_term") == [
        "Stripe ends acme-team on 2026-06-01, but it is committed until 2026-08-01."
    ]


def test_a_forgotten_discount_is_given_as_a_correction(stripe_books):
    books, text = stripe_books, phase("2026-04-01", 'discounts = [{ percent = 20, on = "usage" }]')
    books.catalog()
    books.subscribe_in_stripe()
    books.use(1000, "2026-04-01")
    books.work("2026-05-02")
    with pytest.raises(RefusedError, match="--correct"):
        books.contract(text)
    assert books.contract(text, correct=True).usage_for_stripe == "-2.00"
    books.work("2026-06-02")
    assert sum(map(Decimal, books.totals())) == 3 * 10 + 10 - 2
    books.assert_sound()


@pytest.mark.parametrize(("start", "owed"), [("2026-04-02", "600"), ("2026-04-01", "585")])
def test_a_minimum_dated_the_day_that_it_began_in_stripe_is_owed_in_full(stripe_books, start, owed):
    books = stripe_books
    books.catalog()
    books.work("2026-04-02T12:00")
    books.subscribe_in_stripe()
    terms = phase(start, 'minimum = { amount = "600.00", per = "phase" }')
    books.contract("committed_until = 2026-05-31" + terms)
    books.use(10_000, "2026-04-10")
    books.work("2026-06-03")
    assert sum(map(Decimal, books.totals())) == 3 * 10 + Decimal(owed)
    books.assert_sound()
