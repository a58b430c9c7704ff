"""A correction takes the tax of what it corrects, names that invoice, and reduces it first."""

from decimal import Decimal

import pytest

from onerater.billing.preview import preview_run
from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.errors import RefusedError
from onerater.explain.lines import explain_line
from onerater.invoices.views import get_invoice
from onerater.receivables.adjustments import WriteOff, write_off
from onerater.receivables.credit_notes import creditable_lines
from tests.books import plan
from tests.corrections.shorthand import (
    assert_sound,
    cancel,
    correct,
    documents,
    metered,
    reissue,
    set_customer,
    set_seats,
)
from tests.receivables.desk import ONE, THREE, TWO, credit, credit_note, pay, state


def left(books, number=ONE):
    return [line.creditable for line in creditable_lines(books.engine, number)]


def test_lines_say_what_they_are_and_what_is_behind_them(books):
    books.catalog(tax="19")
    books.subscribe(seats=2)
    books.use(500, "2026-04-03")
    books.sweep("2026-04-16")
    set_seats(books, 3)
    books.sweep("2026-05-01")
    books.use(100, "2026-04-04")
    books.sweep("2026-06-01")
    assert [(x.type, x.kind, x.seats, x.seat_price, x.amount) for x in books.lines()] == [
        ("seats", "subscription", 2, "10.00", "20.00"),
        ("seats", "subscription", 3, "10.00", "30.00"),
        ("unused_time", "adjustment", 2, "10.00", "-10.00"),
        ("remaining_time", "adjustment", 3, "10.00", "15.00"),
        ("usage", "usage", None, None, "5.00"),
        ("seats", "subscription", 3, "10.00", "30.00"),
        ("late_usage", "usage", None, None, "1.00"),
    ]
    assert {(x.tax_category, x.tax_percent) for x in books.lines()} == {("standard", "19")}
    assert [each.invoice for each in books.lines()[2].corrects] == [None, ONE]
    terms = books.sql(
        "SELECT l.seats, t.seats AS t FROM invoice_lines l JOIN terms t ON t.id = term"
    )
    assert sorted(terms) == [(2, 2), (2, 2), (3, 3), (3, 3), (3, 3)]


def test_unused_time_reduces_the_unpaid_invoice_that_billed_it(books):
    books.catalog(plan(seat_price="30.00"), tax="25")
    books.subscribe()
    books.sweep()
    cancel(books, "2026-04-02")
    invoice, note = books.invoices()
    assert (note.total, note.credits, invoice.amount_due) == ("-36.25", ONE, "1.25")
    assert [(x.line, x.document, x.amount, x.tax) for x in invoice.given_back] == [
        (1, note.number, "29.00", "7.25")
    ]
    assert (credit(books), left(books)) == ("0.00", ["1.00"])
    assert_sound(books)


@pytest.mark.parametrize("has_ended", [True, False])
def test_what_a_correction_gave_back_cannot_be_credited_again(books, has_ended):
    metered(books, 5500, 5000, seat_price=None if has_ended else "10.00")
    if has_ended:
        cancel(books, "2026-05-02")
    billing = books.invoices()[-1]
    pay(books, billing.total, billing.number)
    correct(books, "e0002", 0)
    books.sweep("2026-06-01")
    position = len(billing.lines)
    [given] = get_invoice(books.engine, billing.number).given_back
    assert (given.line, given.type, given.amount) == (position, "usage_correction", "50.00")
    assert books.invoices()[-1].kind == "credit_note"
    standing = explain_line(books.engine, billing.number, position).standing
    assert (standing.left_to_give_back, standing.to_offer) == ("55.00", "0.00")
    with pytest.raises(RefusedError, match=r"Only 55\.00 EUR"):
        credit_note(books, billing.number, lines=[{"position": position, "amount": "55.01"}])


def test_a_line_says_what_its_usage_comes_to_now_and_offers_the_difference(books):
    metered(books, 3700, 18000)
    correct(books, "e0002", 0)
    standing = explain_line(books.engine, ONE, 1).standing
    assert "now 37.00 EUR, difference 180.00 EUR" in standing.text
    assert standing.to_offer == "180.00"
    assert sum(Decimal(day.quantity) for day in standing.usage.daily) == 3700
    credit_note(books, lines=[{"position": 1, "amount": "180"}])
    assert explain_line(books.engine, ONE, 1).standing.to_offer == "0.00"
    books.sweep("2026-06-01")
    assert books.totals() == ["258.23", "-214.20"]
    assert_sound(books)


@pytest.mark.parametrize("is_paid", [True, False])
def test_usage_goes_back_at_the_tax_that_it_was_billed_at(books, is_paid):
    metered(books, 10500)
    if is_paid:
        pay(books, "124.95", ONE)
    set_customer(books, tax_percent=7)
    correct(books, "e0001", 0)
    books.sweep("2026-06-01")
    assert documents(books)[1:] == [("CN-000001", "-124.95", ONE)]
    assert (state(books)[1], credit(books)) == ("0.00", "124.95" if is_paid else "0.00")
    assert_sound(books)


def test_a_correction_of_a_paid_invoice_rides_on_the_next_at_its_own_rate(books):
    metered(books, 10000)
    pay(books, "119", ONE)
    set_customer(books, tax_percent=7)
    books.move_to("2026-05-20")
    books.use(30000, "2026-05-03")
    correct(books, "e0001", 6000)
    previews = []
    preview_run(
        books.engine, books.engine.now().replace(month=6, day=1), on_drafted=previews.extend
    )
    books.sweep("2026-06-01")
    invoice = get_invoice(books.engine, TWO)
    assert [(t.percent, t.net, t.tax) for t in invoice.taxes] == [
        ("19", "-40.00", "-7.60"),
        ("7", "300.00", "21.00"),
    ]
    assert (invoice.total, invoice.tax_percent) == ("273.40", None)
    assert [(p.lines, p.taxes) for p in previews] == [(invoice.lines, invoice.taxes)]
    assert credit_note(books, TWO).total == "-273.40"
    assert credit_note(books, ONE).total == "-119.00"
    assert_sound(books)


def test_a_period_billed_in_parts_at_two_rates_goes_back_at_both(books):
    metered(books, 10000)
    books.use(2000, "2026-04-20")
    books.sweep("2026-06-01")
    set_customer(books, tax_percent=7)
    reissue(books, TWO)
    correct(books, "e0001", 5000)
    correct(books, "e0002", 0)
    books.sweep("2026-07-01")
    lines = books.lines("usage")[2:]
    assert [(x.quantity, x.amount, x.tax_percent, x.corrects[0].invoice) for x in lines] == [
        ("-2000", "-20.00", "7", THREE),
        ("-5000", "-50.00", "19", ONE),
    ]
    assert (state(books), state(books, THREE)) == (("open", "59.50"), ("void", "0.00"))
    assert_sound(books)


def test_what_is_out_of_scope_shares_no_document_with_a_taxed_correction(books):
    metered(books, 10000, seat_price="10.00")
    pay(books, "142.80", ONE, TWO)
    set_customer(books, tax_category="out_of_scope")
    correct(books, "e0001", 9500)
    books.sweep("2026-06-01")
    assert documents(books)[2:] == [("CN-000001", "-5.95", TWO), (THREE, "10.00", None)]
    assert state(books, THREE) == ("open", "4.05")
    assert_sound(books)


def test_a_correction_of_what_was_written_off_gives_the_customer_nothing(books):
    metered(books, 10000)
    write_off(books.engine, ONE, WriteOff())
    correct(books, "e0001", 0)
    books.sweep("2026-06-01")
    assert (state(books), credit(books)) == (("void", "0.00"), "0.00")
    assert_sound(books)


def test_corrections_one_by_one_give_back_exactly_the_tax_charged(books):
    metered(books, 1003, 1003, 1003, tax="20")
    for month, event in enumerate(("e0001", "e0002", "e0003"), 6):
        correct(books, event, 0)
        books.sweep(f"2026-{month:02}-01")
    assert [invoice.tax for invoice in books.invoices()] == ["6.02", "-2.01", "-2.00", "-2.01"]


def test_seats_added_to_a_period_that_began_with_none_are_given_back_once(books):
    books.catalog(plan(seat_price="30.00"), tax="19")
    books.subscribe(seats=0)
    books.sweep("2026-04-11")
    set_seats(books, 1, invoice_now=True)
    credit_note(books, amount="15")
    set_customer(books, tax_percent=7)
    cancel(books, "2026-04-21")
    assert books.totals() == ["23.80", "-17.85", "-5.95"]
    assert_sound(books)


def test_no_document_is_issued_to_say_that_nothing_is_left(books):
    metered(books, 5000, seat_price="10.00")
    credit_note(books, TWO)
    books.move_to("2026-05-11")
    cancel_subscription(books.engine, "acme-team", Cancellation(when="now", credit_unused=True))
    correct(books, "e0001", 0)
    books.sweep()
    books.sweep("2026-06-01")
    assert books.totals() == ["11.90", "71.40", "-71.40"]
    assert_sound(books)
