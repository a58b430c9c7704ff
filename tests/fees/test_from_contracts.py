"""Fees that a contract's file sets, from its phases to the invoices."""

from decimal import Decimal

from tests.corrections.shorthand import assert_sound
from tests.fees.shorthand import ADDONS, TEAM, amounts_of, change

FIRST = """
[[phases]]
start = {start}
plan = "team"
seats = 10
seat_price = "7.00"
addons = {{ sso = 1 }}
discounts = [{{ percent = "20", on = "fees" }}]
"""


def test_a_phase_in_mid_period_prorates_its_items_and_ends_the_discount(books):
    books.catalog(TEAM, ADDONS)
    second = "[[phases]]\nstart = 2026-05-17\nseats = 41\ndiscounts = []"
    books.contract("bill_on_first_of_month = true" + FIRST.format(start="2026-04-16") + second)
    books.sweep("2026-06-01")

    assert amounts_of(books, 0) == ["30.00", "35.00", "75.00", "-28.00"]
    assert amounts_of(books) == ["60.00", "287.00", "150.00", "-33.87", "138.87", "27.10"]
    assert_sound(books)


def test_a_ramp_that_was_billed_elsewhere_is_taken_over_where_it_stands(books):
    books.catalog(TEAM, ADDONS)
    second = "[[phases]]\nstart = 2026-03-01\nseats = 20\naddons = { packs = 1 }"
    books.contract("billed_through = 2026-05-01" + FIRST.format(start="2026-01-01") + second)
    books.sweep()
    assert_sound(books)
    change(books, "2026-04-16", seats=30, invoice_now=True)

    assert books.amounts() == ["-70.00", "105.00", "-7.00"]
    assert_sound(books)


def test_a_discount_that_was_left_out_is_added_as_a_correction(books):
    books.catalog(TEAM, ADDONS, tax="19")
    text = FIRST.format(start="2026-04-01")
    books.contract(text.split("discounts", maxsplit=1)[0])
    books.sweep("2026-04-10")
    books.contract(text, correct=True)
    books.sweep("2026-05-01")

    _, note, _ = books.invoices()
    assert (note.credits, note.subtotal, note.tax) == ("INV-000001", "-56.00", "-10.64")
    assert books.billed() == Decimal("448.00")
    assert_sound(books)
