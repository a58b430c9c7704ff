"""A level read while its meter had no price still stands when a priced period begins."""

import pytest

from onerater.audit.run import audit
from onerater.changes.terms import TermsChange, change_terms
from onerater.explain.lines import explain_invoice
from onerater.repricing.catalog.backdating import Backdating
from onerater.repricing.catalog.changing import backdate_price
from onerater.usage.corrections import void_events
from onerater.usage.listing import list_parked
from tests.books import plan


def parked(books):
    return [event.value for event in list_parked(books.engine).items]


def assert_sound(books):
    assert audit(books.engine).violations == []
    assert all(explain_invoice(books.engine, each.number).agrees for each in books.invoices())


def read_in_april(books, meter="mailboxes"):
    books.subscribe()
    books.use(90, "2026-04-05", meter)
    books.use(40, "2026-04-20", meter)
    books.sweep("2026-06-10")


@pytest.mark.parametrize("meter", ["mailboxes", "domains", "gigabytes"])
def test_a_first_price_bills_the_level_that_was_last_read_before_it(books, meter):
    books.catalog(plan())
    read_in_april(books, meter)
    books.catalog(plan(**{meter: "1"}))
    books.sweep()
    assert_sound(books)
    books.sweep("2026-07-01")
    assert (books.amounts("usage"), parked(books)) == (["40.00"], ["90"])
    assert_sound(books)


def test_the_carried_level_follows_late_readings_voids_and_backdating(books):
    books.catalog(plan())
    read_in_april(books)
    books.catalog(plan(mailboxes="1"))
    books.sweep("2026-07-01")
    assert books.use(7, "2026-04-10", "mailboxes").parked == 1
    assert books.use(50, "2026-05-10", "mailboxes").accepted == 1
    books.sweep("2026-08-01")
    assert books.billed("usage") == 2 * 50
    void_events(books.engine, "acme", ["e0002", "e0004"], "misread")
    books.sweep("2026-09-01")
    assert books.billed("usage") == 3 * 7
    backdate_price(books.engine, Backdating(plan="team", meter="mailboxes", since="2026-04-02"))
    books.sweep("2026-10-01")
    assert (books.billed("usage"), parked(books)) == (90 + 5 * 7, [])
    assert_sound(books)


def test_a_change_to_a_plan_that_prices_the_meter_starts_at_the_level_last_read(books):
    books.catalog(plan(), plan("plus", mailboxes="1"))
    read_in_april(books)
    change_terms(books.engine, "acme-team", TermsChange(plan="plus", when="period_end"))
    books.sweep("2026-08-01")
    assert (books.amounts("usage"), parked(books)) == (["40.00"], ["90"])
    assert_sound(books)


def test_the_reading_is_parked_again_if_that_change_is_called_off(books):
    books.catalog(plan(), plan("plus", mailboxes="1"))
    read_in_april(books)
    for name, waiting in [("plus", ["90"]), ("team", ["90", "40"])]:
        change_terms(books.engine, "acme-team", TermsChange(plan=name, when="period_end"))
        assert parked(books) == waiting


def test_periods_billed_before_the_books_were_upgraded_are_not_charged_more(books):
    books.catalog(plan(), plan("plus", mailboxes="1"))
    books.subscribe()
    change_terms(books.engine, "acme-team", TermsChange(plan="plus", when="period_end"))
    books.sweep("2026-06-10")
    books.sql("UPDATE subscriptions SET reprices_through = usage_closed_through")
    assert books.use(40, "2026-04-20", "mailboxes").parked == 1


def test_stripes_renewal_bills_the_carried_level(stripe_books):
    books = stripe_books
    books.catalog(plan())
    books.subscribe_in_stripe()
    books.use(40, "2026-04-20", "mailboxes")
    books.work("2026-05-10")
    books.catalog(plan(mailboxes="1"))
    books.work("2026-06-02")
    assert books.usage_in_stripe() == ["40.00"]
    books.assert_sound()
