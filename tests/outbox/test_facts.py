"""Which messages each thing that can happen writes, on either rater."""

import io
import re
from datetime import timedelta
from typing import get_args

import psycopg
import pytest

from onerater.audit.derived_findings import refresh_findings
from onerater.changes.cancellation import Cancellation, cancel_subscription, resume_subscription
from onerater.changes.holds import hold_subscription, release_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.imports.invoices import import_invoices
from onerater.moves.from_stripe import move_from_stripe
from onerater.moves.to_stripe import move_to_stripe
from onerater.outbox.messages import Message
from onerater.previews.confirming import preview
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.receivables.payments import NewPayment, record_payment
from onerater.subscriptions.customers import update_customer
from tests.books import plan
from tests.outbox.listener import Listener

NAME = "acme-team"


@pytest.fixture
def listener(books):
    books.catalog()
    return Listener(books.engine)


def pay(books, amount, invoice="INV-000001"):
    record_payment(books.engine, NewPayment(amount=amount, invoices=[invoice]))


def test_our_invoice_is_issued_paid_and_credited(books, listener):
    books.subscribe(seats=10)
    books.sweep()
    assert listener.heard() == [f"subscription.created {NAME}", "invoice.issued INV-000001"]
    pay(books, "40")
    assert listener.heard() == []
    pay(books, "60")
    issue_credit_note(books.engine, "INV-000001", NewCreditNote())
    paid, credited = listener.messages()
    assert (paid.type, paid.invoice, paid.issuer) == ("invoice.paid", "INV-000001", "onerater")
    assert (paid.customer, paid.subscription) == ("acme", NAME)
    assert (credited.type, credited.credit_note) == ("invoice.credited", "CN-000001")
    assert (credited.subject, credited.invoice) == ("invoice:CN-000001", "INV-000001")

    books.sweep("2026-05-01")
    assert listener.heard() == ["invoice.issued INV-000002", "invoice.paid INV-000002"]


def test_an_invoice_of_an_earlier_system_is_not_issued_now_but_can_be_paid(books, listener):
    books.customer()
    file = b"number,customer,currency,total,due_date\nOLD-1,acme,EUR,50.00,2026-03-20\n"
    import_invoices(books.engine, io.BytesIO(file))
    assert (books.totals(), listener.heard()) == (["50.00"], [])
    pay(books, "50", "OLD-1")
    assert listener.heard() == ["invoice.paid OLD-1"]


def test_each_change_to_our_subscription_is_one_message(books, listener):
    books.catalog(plan(), plan("plus"))
    books.subscribe(seats=10)
    books.sweep()
    books.move_to("2026-04-16")
    listener.messages()
    for operation in (
        lambda e: change_terms(e, NAME, TermsChange(plan="plus", when="period_end")),
        # It deletes a term and writes two.
        lambda e: change_terms(e, NAME, TermsChange(seats=12)),
        lambda e: cancel_subscription(e, NAME, Cancellation()),
        lambda e: resume_subscription(e, NAME),
    ):
        preview(books.engine, operation)
        assert listener.heard() == []
        operation(books.engine)
        assert listener.heard() == [f"subscription.changed {NAME}"]
    books.sweep("2026-05-01")
    assert listener.heard() == ["invoice.issued INV-000002"]
    cancel_subscription(books.engine, NAME, Cancellation())
    books.sweep("2026-06-01")
    assert listener.heard() == [f"subscription.changed {NAME}", f"subscription.ended {NAME}"]


def test_stripes_subscriptions_and_invoices_give_the_same_messages(stripe_books, listener):
    books = stripe_books
    stripe_id = books.subscribe_in_stripe(seats=10)
    books.work("2026-04-02")
    [first] = [invoice["id"] for invoice in books.sim.invoices()]
    assert listener.heard() == [
        f"subscription.created {NAME}",
        f"invoice.issued {first}",
        f"invoice.paid {first}",
    ]
    books.change_in_stripe(stripe_id, seats=12, proration_behavior="none")
    assert listener.heard() == [f"subscription.changed {NAME}"]
    note = books.in_stripe("POST", "/v1/credit_notes", invoice=first, amount=500, credit_amount=500)
    [credited] = listener.messages()
    assert (credited.credit_note, credited.invoice) == (note["id"], first)
    assert credited.issuer == "stripe"

    books.work("2026-05-02")
    types = [each.type for each in listener.messages()]
    assert types == ["invoice.issued", "invoice.paid"]
    books.reconcile(full=True)
    assert listener.heard() == []
    books.cancel_in_stripe(stripe_id)
    assert listener.heard() == [f"subscription.ended {NAME}"]


def test_a_move_is_completed_once_in_either_direction(stripe_books, listener):
    books = stripe_books
    books.subscribe(seats=10)
    books.sweep()
    update_customer(books.engine, "acme", {"stripe_customer_id": books.sim.create_customer()})
    move_to_stripe(books.engine, NAME)
    books.work("2026-05-02")
    move_from_stripe(books.engine, NAME)
    books.work("2026-06-01T02:00:00Z")
    books.work(books.engine.now() + timedelta(hours=2))
    messages = listener.messages()
    assert [each.rater for each in messages if each.type == "move.completed"] == [
        "stripe",
        "onerater",
    ]
    assert "subscription.ended" not in {each.type for each in messages}


@pytest.mark.parametrize("has_heard_of_the_end", [False, True])
def test_it_ends_once_if_stripe_ends_it_and_its_move_fails(
    stripe_books, listener, has_heard_of_the_end
):
    books = stripe_books
    books.subscribe_in_stripe()
    move_from_stripe(books.engine, NAME)
    end = "UPDATE subscriptions SET status = 'canceled';"
    abandon = "UPDATE rater_moves SET state = 'abandoned';"
    for statements in [end, abandon] if has_heard_of_the_end else [abandon + end]:
        assert f"subscription.ended {NAME}" not in listener.heard()
        books.sql(statements)
    assert listener.heard() == [f"subscription.ended {NAME}"]


def test_a_finding_is_opened_and_cleared_once(books, listener):
    books.subscribe()
    listener.messages()
    for reason in ("Disputed", "Still disputed"):
        hold_subscription(books.engine, NAME, reason)
        refresh_findings(books.engine)
    [opened] = [each for each in listener.messages() if each.kind == "set_aside"]
    assert (opened.type, opened.subscription) == ("finding.opened", NAME)
    release_subscription(books.engine, NAME)
    for _ in range(2):
        refresh_findings(books.engine)
    assert listener.heard() == [f"finding.cleared {opened.finding}"]


def test_the_schema_takes_exactly_the_types_that_can_be_read(books):
    [(check,)] = books.sql(
        "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conname = 'outbox_type_check'"
    )
    readable = {kind.__struct_config__.tag for kind in get_args(Message)}
    assert set(re.findall(r"'([\w.]+)'", check)) == readable
    with pytest.raises(psycopg.errors.CheckViolation):
        books.sql("INSERT INTO outbox (type, subject, ids) VALUES ('invoice.lost', 'x', '{}')")
