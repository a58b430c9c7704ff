"""Whole histories against the simulator, with the comparison on."""

from dataclasses import replace

from onerater.audit.run import audit
from onerater.explain import explain_invoice
from onerater.usage.corrections import replace_event
from tests.audit.histories import damage


def renewed_once(books):
    books.catalog()
    subscription = books.subscribe_in_stripe(seats=10)
    books.use(700, "2026-04-01")
    books.move_to("2026-05-02")
    return subscription


def test_a_history_on_stripe_passes_and_explains_its_hand_over(stripe_books):
    books = stripe_books
    subscription = renewed_once(books)
    replace_event(books.engine, "acme", "e0001", {"value": 100}, "recounted")
    books.use(50, "2026-05-01")
    books.change_in_stripe(subscription, seats=4)
    books.move_to("2026-06-10")
    books.use(400, "2026-06-05")
    books.cancel_in_stripe(subscription)
    books.work("2026-06-12")

    report = audit(books.engine)

    assert (report.violations, report.passed, report.compared_with_stripe) == ([], True, True)
    assert report.events.billed == 3
    lines = [x for i in books.invoices() for x in explain_invoice(books.engine, i.number).lines]
    usage = [line for line in lines if line.usage]
    assert [line.recomputed_amount for line in usage] == ["7.00", "-6.00", "0.50", "4.00"]
    assert all(line.agrees for line in usage)
    assert [moment.text for moment in usage[0].timeline][:2] == ["Rated", "Handed over to Stripe"]


def test_a_difference_from_stripe_stays_until_stripe_is_compared_again(stripe_books):
    books = stripe_books
    renewed_once(books)
    damage(books, "UPDATE invoice_lines SET amount = 90 WHERE kind = 'subscription'")
    kinds = {violation.kind for violation in audit(books.engine).violations}
    assert kinds == {"audit_stripe_invoice_differs"}
    damage(books, "UPDATE invoice_lines SET amount = 100.00 WHERE kind = 'subscription'")

    without_key = replace(books.engine.settings, stripe_api_key=None)
    assert not audit(replace(books.engine, settings=without_key)).passed
    assert audit(books.engine).passed


def test_an_audit_that_cannot_read_stripe_does_not_pass(stripe_books):
    renewed_once(stripe_books)
    settings = replace(stripe_books.engine.settings, stripe_api_key="not a key")
    report = audit(replace(stripe_books.engine, settings=settings))
    assert (report.passed, report.violations, report.compared_with_stripe) == (False, [], False)
    assert report.stripe_error
