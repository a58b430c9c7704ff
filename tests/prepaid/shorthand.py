"""Grants, for books whose envelopes cost 1 each."""

from onerater.audit.run import audit
from onerater.explain.lines import explain_invoice
from onerater.prepaid.granting import NewGrant, grant_credit
from onerater.prepaid.views import get_grant, list_grants
from onerater.usage.corrections import void_events
from tests.books import plan


def open_books(books, tax="0", more="", seat_price="8.00"):
    books.move_to("2026-04-01")
    books.catalog(plan(seat_price=seat_price, envelopes="1.00", more=more), tax=tax)
    return books


def grant(books, amount="1000", customer="acme", currency="EUR", **more):
    more = {"starts_at": "2026-04-01"} | more
    request = NewGrant(customer=customer, amount=amount, currency=currency, **more)
    return grant_credit(books.engine, request)


def correct(books, event, value, time):
    void_events(books.engine, "acme", [event], "counted wrongly")
    if value:
        books.use(value, time)


def remaining(books, customer="acme"):
    return [each.remaining for each in list_grants(books.engine, customer).items]


def history(books, grant_id):
    return [(entry.kind, entry.amount) for entry in get_grant(books.engine, grant_id).history]


def last_amounts(books):
    return [line.amount for line in books.invoices()[-1].lines]


def assert_sound(books):
    assert audit(books.engine).violations == []
    for invoice in books.invoices():
        explained = explain_invoice(books.engine, invoice.number)
        assert [line.verdict for line in explained.lines if line.agrees is False] == []
