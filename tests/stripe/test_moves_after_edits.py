"""What people do to Stripe's invoices must not stall or shift a move from Stripe."""

import pytest

from onerater.audit.run import audit
from onerater.moves.from_stripe import move_from_stripe
from onerater.moves.requests import MoveFromStripe
from tests.books import plan
from tests.stripe.test_moves import NAME, run_to


def test_a_line_added_by_hand_does_not_put_off_our_billing(books):
    stripe_id = books.subscribe_in_stripe(seats=10)
    move_from_stripe(books.engine, NAME)
    item = {"customer": books.sim.subscription(stripe_id)["customer"], "subscription": stripe_id}
    support = {"start": books.sim.now(), "end": books.sim.now().replace(month=12)}
    books.in_stripe("POST", "/v1/invoiceitems", amount=500, currency="eur", period=support, **item)
    run_to(books, "2026-05-03")
    assert books.amounts("subscription", issuer="onerater") == ["100.00"]
    books.assert_sound()


def test_any_draft_that_delays_a_move_from_stripe_is_a_finding(books):
    stripe_id = books.subscribe_in_stripe(seats=10)
    books.change_in_stripe(stripe_id, pause_collection={"behavior": "keep_as_draft"})
    books.move_to("2026-04-10")
    books.change_in_stripe(stripe_id, seats=20, proration_behavior="always_invoice")
    move_from_stripe(books.engine, NAME, MoveFromStripe(accept=["paused_collection"]))
    run_to(books, "2026-05-03")
    [draft] = books.sim.invoices(status="draft")
    assert books.findings()["stripe_draft_overdue"].subject == draft["id"]


@pytest.mark.parametrize(("prorations", "overlaps"), [("always_invoice", False), ("none", True)])
def test_a_year_cut_short_in_stripe_overlaps_only_if_it_was_not_given_back(
    books, prorations, overlaps
):
    books.catalog(plan(), plan("annual", interval="year"))
    books.sim.create_price(12_000, interval="year", id="price_annual")
    stripe_id = books.subscribe_in_stripe(price="price_annual")
    books.move_to("2026-04-10")
    restart = {"billing_cycle_anchor": {"type": "now"}, "proration_behavior": prorations}
    books.change_in_stripe(stripe_id, price="price_team", **restart)
    move_from_stripe(books.engine, NAME)
    run_to(books, "2026-05-12")
    books.reconcile()
    assert books.amounts("subscription", issuer="onerater") == ["10.00"]
    assert ("stripe_seats_overlap" in books.findings()) == overlaps
    assert audit(books.engine).passed != overlaps
