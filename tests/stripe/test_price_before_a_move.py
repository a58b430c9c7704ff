import pytest

from onerater.errors import RefusedError
from onerater.moves.from_stripe import move_from_stripe
from onerater.moves.requests import MoveFromStripe
from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price
from tests.books import plan
from tests.stripe.test_moves import NAME, billed, run_to


def test_a_price_that_is_agreed_once_it_is_moving_to_us_replaces_stripes(books):
    books.sim.create_price(800, id="price_pro")
    books.catalog(plan("pro"))
    books.subscribe_in_stripe(price="price_pro", seats=10)
    agreement = PriceAgreement(plan="pro", seat_price="9.00")
    with pytest.raises(RefusedError, match="Stripe alone"):
        negotiate_price(books.engine, "acme", agreement)
    move_from_stripe(books.engine, NAME, MoveFromStripe(accept=["list_price"]))
    negotiate_price(books.engine, "acme", agreement)
    run_to(books, "2026-05-02")
    assert billed(books) == [("stripe", "80.00"), ("onerater", "90.00")]
    books.assert_sound()


@pytest.mark.parametrize(
    ("price", "ours"),
    [
        ({"seat_price": "8.00"}, ["8.00", "18.00"]),
        ({"meter": "envelopes", "usage_price": {"included": 400}}, ["10.00", "16.00"]),
    ],
)
def test_a_price_covers_our_first_period_before_we_have_taken_it_over(books, price, ours):
    books.subscribe_in_stripe()
    move_from_stripe(books.engine, NAME)
    books.is_deaf = True
    books.move_to("2026-05-01T04:00:00Z")
    negotiate_price(books.engine, "acme", PriceAgreement(plan="team", **price))
    books.is_deaf = False
    books.use(1000, "2026-05-01T03:00:00Z")
    run_to(books, "2026-05-02")
    run_to(books, "2026-06-02")
    assert [total for issuer, total in billed(books) if issuer == "onerater"] == ours
    books.assert_sound()
