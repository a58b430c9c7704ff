import pytest

from onerater.changes.prices import PriceAgreement, negotiate_price
from onerater.changes.rater import MoveFromStripe, move_from_stripe
from onerater.errors import RefusedError
from tests.books import plan
from tests.stripe.test_moves import NAME, billed, run_to


def test_stripes_price_can_be_agreed_once_the_subscription_is_moving_to_us(books):
    books.sim.create_price(800, id="price_pro")
    books.catalog(plan("pro"))
    books.subscribe_in_stripe(price="price_pro", seats=10)
    agreement = PriceAgreement(plan="pro", seat_price="8.00")
    with pytest.raises(RefusedError, match="Stripe alone"):
        negotiate_price(books.engine, "acme", agreement)
    move_from_stripe(books.engine, NAME, MoveFromStripe(accept=["list_price"]))
    negotiate_price(books.engine, "acme", agreement)
    run_to(books, "2026-05-02")
    assert billed(books) == [("stripe", "80.00"), ("onerater", "80.00")]
    books.assert_sound()
