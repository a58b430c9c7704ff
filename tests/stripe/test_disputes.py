"""Money that is taken back after an invoice was paid."""

import random
from decimal import Decimal

import pytest

from onerater.audit.run import audit
from onerater.reports.report import Between
from onerater.reports.roll_forward import roll_forward
from tests.console.visitor import Visitor
from tests.stripe.test_credits import ledger, renewal_with_usage
from tests.stripe_books import either_way


def standing(books):
    invoice = books.invoices()[1]
    return invoice.status, invoice.amount_due, bool(invoice.disputed_at), ledger(books)


WON = ("paid", "0.00", False, {"payment": -70})
LOST = ("uncollectible", "0.00", False, {"payment": -10, "write_off": -60})


@either_way
@pytest.mark.parametrize(("won", "end"), [(True, WON), (False, LOST)])
def test_a_disputed_invoice_is_due_again_until_the_dispute_closes(books, won, end):
    dispute = books.sim.dispute(renewal_with_usage(books)["id"])
    books.move_to("2026-05-03")
    assert standing(books) == ("open", "60.00", True, {"payment": -10})
    assert books.findings()["stripe_payment_disputed"].amount == 60
    assert audit(books.engine).passed
    books.sim.close_dispute(dispute, won=won)
    books.move_to("2026-05-04")
    assert standing(books) == end
    assert list(books.findings()) == ([] if won else ["stripe_payment_lost"])
    assert (books.reconcile().changes, audit(books.engine).passed) == (0, True)


def test_a_debit_that_fails_late_is_written_off_with_a_finding(books):
    invoice = renewal_with_usage(books, "sepa")
    books.move_to("2026-05-20")
    assert standing(books) == WON
    books.sim.fail_late(invoice["id"])
    books.move_to("2026-05-21")
    assert standing(books) == LOST
    assert books.findings()["stripe_payment_lost"].amount == 60


@pytest.mark.parametrize("seed", [None, 1])
def test_any_order_of_events_or_none_gives_the_same_months(books, seed):
    books.subscribe_in_stripe(seats=6)
    books.reconcile()
    books.sim.manual_webhooks = True
    books.move_to("2026-04-29")
    dispute = books.sim.dispute(books.sim.invoices()[0]["id"])
    books.move_to("2026-05-01T00:10:00Z")
    books.sim.close_dispute(dispute, won=True)
    books.move_to("2026-05-01T00:20:00Z")
    if seed is None:
        books.reconcile()
    else:
        deliveries = books.sim.pending_deliveries()
        for delivery in random.Random(seed).sample(deliveries, len(deliveries)):
            assert books.sim.deliver(delivery) == 200
    ends = ("2026-04-30", "2026-05-01")
    months = [roll_forward(books.engine, Between(last_day=day)).totals[0] for day in ends]
    assert [(m.paid, m.closing) for m in months] == [("0.00", "60.00"), ("60.00", "0.00")]
    books.assert_sound()


def test_the_audit_finds_a_dispute_that_the_books_lack(books):
    invoice = renewal_with_usage(books)
    books.is_deaf = True
    books.sim.dispute(invoice["id"])
    books.move_to("2026-05-03")
    assert [v.kind for v in audit(books.engine).violations] == ["audit_stripe_dispute_differs"]
    books.reconcile()
    books.sql("UPDATE stripe_disputes SET is_withdrawn = false")
    [violation] = audit(books.engine).violations
    assert (violation.kind, Decimal(violation.amount)) == ("audit_payment_differs", 60)


def test_the_console_shows_a_dispute_and_leaves_it_to_stripe(books):
    invoice = renewal_with_usage(books)["id"]
    dispute = books.sim.dispute(invoice)
    books.move_to("2026-05-03")
    text = Visitor(books.engine).join().open("/invoice", id=invoice).text
    assert f"Dispute {dispute}" in text and "Answer the dispute in Stripe" in text
    assert "Resolve dispute" not in text
