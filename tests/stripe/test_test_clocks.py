"""What a new user does first: subscriptions on a test clock, which Stripe's lists leave out."""

import pytest

from onerater.audit.run import audit
from onerater.moves.to_stripe import move_to_stripe
from onerater.subscriptions.customers import update_customer
from tests.books import at
from tests.stripe.test_moves import NAME


@pytest.fixture
def clock_id(books):
    return books.sim.create_clock()


@pytest.fixture
def stripe_id(books, clock_id):
    stripe_id = books.subscribe_in_stripe(
        stripe_customer=books.sim.create_customer(test_clock=clock_id)
    )
    books.use(700, "2026-04-01")
    return stripe_id


def test_the_audit_compares_its_invoices(books, clock_id, stripe_id):
    books.sim.advance_clock(clock_id, at("2026-05-02"))
    assert books.totals() == ["10.00", "17.00"]
    books.assert_sound()
    books.sim.override(books.sim.invoices(subscription=stripe_id)[-1]["id"], total=1800)
    assert [v.kind for v in audit(books.engine).violations] == ["audit_stripe_invoice_differs"]


def test_reconciling_notices_a_period_that_ended_without_an_event(books, clock_id, stripe_id):
    books.in_stripe("POST", f"/v1/subscriptions/{stripe_id}/pause", type="subscription")
    books.sim.advance_clock(clock_id, at("2026-05-02"))
    books.reconcile()
    assert books.billed("usage") == 7


@pytest.mark.parametrize("is_deaf", [False, True])
def test_deleting_the_clock_ends_its_subscription(books, clock_id, stripe_id, is_deaf):
    books.sim.advance_clock(clock_id, at("2026-05-02"))
    books.is_deaf = is_deaf
    books.in_stripe("DELETE", f"/v1/test_helpers/test_clocks/{clock_id}")
    assert not books.work("2026-04-02").failures
    assert books.sql("SELECT status FROM subscriptions") == [("canceled",)]
    books.assert_sound()
    books.is_deaf = False
    books.move_to("2026-06-01")
    books.subscribe_in_stripe()
    books.use(300, "2026-06-02")
    books.work("2026-07-02")
    assert books.totals() == ["10.00", "17.00", "10.00", "13.00"]
    books.assert_sound()


@pytest.mark.parametrize("clock_time", ["2026-02-10", "2026-04-20", "2026-05-10"])
def test_stripe_first_charges_where_we_stopped_whatever_its_clock_says(books, clock_time):
    clock_id = books.sim.create_clock(at(clock_time))
    books.subscribe()
    update_customer(
        books.engine, "acme", {"stripe_customer_id": books.sim.create_customer(test_clock=clock_id)}
    )
    books.sweep()
    assert move_to_stripe(books.engine, NAME).state == "done"
    for time in ("2026-04-01", "2026-05-20"):
        if time > clock_time:
            books.sim.advance_clock(clock_id, at(time))
    books.work()
    lines = [line for invoice in books.invoices(issuer="stripe") for line in invoice.lines]
    charged = [(x.period_start, x.period_end, x.amount) for x in lines if x.amount != "0.00"]
    assert charged == [(at("2026-05-01"), at("2026-06-01"), "10.00")]
