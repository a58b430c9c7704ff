"""April is billed, the customer moves on 10 May, and then 10.00 of April's usage turns up."""

import pytest

from onerater.billing.preview import preview_next_invoice
from tests.books import plan
from tests.corrections.shorthand import assert_sound, correct, reissue, set_customer
from tests.receivables.desk import credit_note, pay

GERMAN = {"country": "DE", "vat_id": None}
FRENCH = {"country": "FR", "vat_id": "FR40303265045"}
AMERICAN = {"country": "US", "vat_id": None}


def move(books, old, new, used=10000):
    books.catalog(plan(envelopes="0.01"), tax="19")
    books.customer(**old)
    books.subscribe()
    if used:
        books.use(used, "2026-04-03")
    books.sweep("2026-05-01")
    books.move_to("2026-05-10")
    set_customer(books, **new)
    books.use(1000, "2026-04-20", id="late")


def billed_in_june(books):
    shown = preview_next_invoice(books.engine, "acme-team")
    books.sweep("2026-06-01")
    rows = books.sql(
        "SELECT buyer, total::text FROM invoices WHERE issue_date = '2026-06-01' ORDER BY id"
    )
    assert [row.total for row in rows] == [each.total for each in (*shown.issued_with, shown)]
    assert_sound(books)
    return [(row.buyer["country"], row.buyer.get("vat_id"), row.total) for row in rows]


@pytest.mark.parametrize(
    ("old", "new", "used", "totals"),
    [
        (GERMAN, FRENCH, 10000, ["11.90", "10.00"]),
        (FRENCH, GERMAN, 10000, ["10.00", "11.90"]),
        (GERMAN, AMERICAN, 0, ["11.90", "10.00"]),
    ],
)
def test_late_usage_keeps_the_address_and_tax_of_its_period(books, old, new, used, totals):
    move(books, old, new, used)
    assert billed_in_june(books) == [(*old.values(), totals[0]), (*new.values(), totals[1])]
    correct(books, "late", 0)
    books.sweep("2026-07-01")
    assert books.totals(kind="credit_note") == [f"-{totals[0]}"]


def test_a_reissue_says_that_the_old_address_was_a_mistake(books):
    move(books, GERMAN, FRENCH)
    reissue(books, "INV-000002")
    assert billed_in_june(books) == [(*FRENCH.values(), "20.00")]


def test_a_move_between_countries_that_are_out_of_scope_makes_no_second_invoice(books):
    move(books, AMERICAN, {"country": "CA"})
    assert billed_in_june(books) == [("CA", None, "20.00")]


@pytest.mark.parametrize(
    ("old", "new", "total"), [(GERMAN, FRENCH, "130.90"), (FRENCH, GERMAN, "110.00")]
)
def test_what_is_given_back_of_a_paid_invoice_goes_to_its_country(books, old, new, total):
    move(books, old, new)
    pay(books, total, "INV-000002")
    correct(books, "e0001", 8500)
    books.sweep("2026-06-01")
    credit_note(books, "INV-000001")
    notes = books.sql("SELECT buyer, subtotal FROM invoices WHERE kind = 'credit_note' ORDER BY id")
    assert [(x.buyer["country"], x.buyer.get("vat_id"), x.subtotal) for x in notes] == [
        (*old.values(), -5),
        (*old.values(), -10),
    ]
    assert_sound(books)
