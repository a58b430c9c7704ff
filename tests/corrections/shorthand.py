"""Shorthand for correcting, crediting and reissuing."""

from onerater.audit.run import audit
from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.explain.lines import explain_invoice
from onerater.receivables.reissuing import Reissue, reissue_invoice
from onerater.subscriptions.customers import update_customer
from onerater.usage.corrections import replace_event
from tests.books import plan


def metered(books, *values, seat_price=None, tax="19"):
    """Bills April, with an event for each value at a cent apiece, and goes on to 2 May."""
    books.catalog(plan(seat_price=seat_price, envelopes="0.01"), tax=tax)
    books.subscribe()
    books.sweep("2026-04-30")
    for day, value in enumerate(values, 3):
        books.use(value, f"2026-04-{day:02}")
    books.sweep("2026-05-01")
    books.move_to("2026-05-02")


def correct(books, event, value):
    replace_event(books.engine, "acme", event, {"value": value}, "counted wrongly")


def set_customer(books, **details):
    update_customer(books.engine, "acme", details)


def set_seats(books, seats, **more):
    change_terms(books.engine, "acme-team", TermsChange(seats=seats, **more))


def cancel(books, time=None):
    if time:
        books.move_to(time)
    cancel_subscription(books.engine, "acme-team", Cancellation(when="now", credit_unused=True))
    books.sweep()


def reissue(books, number, **request):
    return reissue_invoice(books.engine, number, Reissue(**request))


def documents(books):
    return [(each.number, each.total, each.credits) for each in books.invoices()]


def assert_sound(books):
    violations = audit(books.engine).violations
    assert not violations, [each.cause for each in violations]
    for invoice in books.invoices():
        explained = explain_invoice(books.engine, invoice.number)
        assert explained.agrees, [(invoice.number, line.verdict) for line in explained.lines]
