"""An early invoice, a discount, a minimum and a grant all go on after a move."""

from decimal import Decimal

import pytest

from onerater.moves.from_stripe import move_from_stripe
from onerater.moves.to_stripe import move_to_stripe
from tests.books import plan
from tests.contracts.shorthand import phase
from tests.early.shorthand import early
from tests.prepaid.shorthand import assert_sound, correct, grant, remaining
from tests.stripe.test_move_terms import signed
from tests.stripe.test_moves import run_to

TERMS = 'discounts = [{ percent = "20", on = "usage" }]\nminimum = { amount = "2000" }'


@pytest.mark.parametrize("begins_in_stripe", [True, False])
def test_the_period_costs_the_same_either_way_and_can_be_corrected(stripe_books, begins_in_stripe):
    books = stripe_books
    books.move_to("2026-04-01")
    books.catalog(plan(envelopes="1.00"))
    if begins_in_stripe:
        books.subscribe_in_stripe()
        books.contract(phase("2026-04-01", TERMS))
    else:
        signed(books, f"seats = 1\n{TERMS}")
    grant(books, "2200", expires_at="2026-05-01")
    books.use(500, "2026-04-02")
    assert early(books, "2026-04-10").amount == "0.00"
    (move_from_stripe if begins_in_stripe else move_to_stripe)(books.engine, "acme-team")
    books.use(2500, "2026-04-20")
    run_to(books, "2026-05-02")
    # 3,000 less a fifth, less the grant.
    assert (books.billed("usage"), remaining(books)) == (200, ["0.00"])
    correct(books, "e0002", 100, "2026-04-20")
    run_to(books, "2026-06-02")
    # April falls to its minimum, which the grant pays. May's is paid in money.
    assert sum(map(Decimal, books.totals())) == 3 * 10 + 2000
    books.assert_sound()
    assert_sound(books)
