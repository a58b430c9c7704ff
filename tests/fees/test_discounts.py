"""The discount on fees: its own line, which follows prorations, ends and credit notes."""

from decimal import Decimal

from onerater.receivables.credit_notes import (
    NewCreditNote,
    creditable_lines,
    issue_credit_note,
)
from tests.books import plan
from tests.corrections.shorthand import assert_sound, cancel, reissue, set_customer
from tests.fees.shorthand import TWENTY_PERCENT, agree, amounts_of, change, lines_of, subscribed

PERCENT = {"discounts": TWENTY_PERCENT}
HUNDRED = {"discounts": [{"amount": "100.00"}]}


def paid_in_all(books):
    return sum(map(Decimal, books.totals()))


def test_a_percentage_is_one_line_and_lowers_the_tax(books):
    subscribed(books, addons={"sso": 1}, agreed=PERCENT, tax="19")

    [invoice] = books.invoices()
    assert (invoice.lines[-1].description, invoice.lines[-1].amount) == (
        "Discount on fees (20%)",
        "-62.00",
    )
    assert (invoice.subtotal, invoice.tax) == ("248.00", "47.12")
    creditable = creditable_lines(books.engine, invoice.number)
    assert [line.creditable for line in creditable] == ["48.00", "80.00", "120.00", "0.00"]
    assert_sound(books)


def test_it_is_rounded_once_for_the_period(books):
    subscribed(books, plan(seat_price="0.31"), seats=1, agreed={"discounts": [{"percent": "15"}]})
    for day in range(2, 12):
        change(books, f"2026-04-{day:02}T07:00:00Z", seats=day, invoice_now=True)

    discount = sum(Decimal(x.amount) for x in books.lines() if x.item == "discount")
    assert (books.billed() - discount, discount) == (Decimal("2.80"), Decimal("-0.42"))
    assert_sound(books)


def test_an_amount_never_exceeds_the_fees_and_grows_with_them(books):
    subscribed(books, seats=0, agreed=HUNDRED)
    assert (amounts_of(books), books.totals()) == (["60.00", "-60.00"], ["0.00"])

    change(books, "2026-04-16", seats=14, invoice_now=True)
    assert amounts_of(books) == ["70.00", "-40.00"]
    change(books, "2026-04-19", seats=0, invoice_now=True)
    assert (amounts_of(books), paid_in_all(books)) == (["-56.00", "26.00"], 0)
    assert_sound(books)


def test_an_end_gives_back_what_was_paid_with_the_tax_that_was_charged(books):
    subscribed(books, addons={"sso": 1}, agreed=PERCENT, tax="19")
    set_customer(books, tax_percent="7")
    cancel(books, "2026-04-16")

    note = books.invoices()[-1]
    assert amounts_of(books) == ["-30.00", "-50.00", "-75.00", "31.00"]
    assert (note.credits, note.subtotal, note.tax) == ("INV-000001", "-124.00", "-23.56")
    assert_sound(books)


def test_an_amount_is_prorated_when_the_period_is_cut_short(books):
    subscribed(books, agreed=HUNDRED)
    cancel(books, "2026-04-16")

    assert (amounts_of(books), paid_in_all(books)) == (["-30.00", "-50.00", "50.00"], 30)
    assert_sound(books)


def test_a_discount_that_begins_or_ends_in_mid_period_covers_only_its_time(books):
    subscribed(books)
    agree(books, "2026-04-16", **PERCENT)
    books.sweep("2026-05-01")
    assert books.billed() == 160 - 16 + 128
    agree(books, "2026-06-21")
    books.sweep("2026-07-01")

    assert lines_of(books)[2:] == [("fee_discount", "discount", "10.67")]
    assert_sound(books)


def test_what_a_credit_note_gave_back_is_not_given_again(books):
    subscribed(books, agreed=PERCENT, tax="19")
    issue_credit_note(books.engine, "INV-000001", NewCreditNote(amount="98.00"))
    cancel(books, "2026-04-04")

    assert (books.billed(), paid_in_all(books)) == (0, 0)
    assert_sound(books)


def test_after_a_credit_in_full_an_upgrade_is_discounted_and_an_end_costs_nothing(books):
    subscribed(books, plan(), agreed=PERCENT)
    issue_credit_note(books.engine, "INV-000001", NewCreditNote())
    change(books, "2026-04-16", seats=20, invoice_now=True)
    assert amounts_of(books) == ["0.00", "100.00", "-20.00"]
    issue_credit_note(books.engine, "INV-000002", NewCreditNote())
    cancel(books, "2026-04-21")

    assert paid_in_all(books) == 0
    assert_sound(books)


def test_an_end_does_not_charge_for_an_amount_that_was_credited_with_its_fees(books):
    subscribed(books, agreed=HUNDRED)
    issue_credit_note(books.engine, "INV-000001", NewCreditNote())
    cancel(books, "2026-04-16")

    assert paid_in_all(books) == 0
    assert_sound(books)


def test_a_reissued_invoice_keeps_its_discount(books):
    subscribed(books, agreed=PERCENT, tax="19")
    set_customer(books, tax_percent="7")
    assert reissue(books, "INV-000001").invoice.total == "136.96"
    cancel(books, "2026-04-16")

    assert (books.invoices()[-1].credits, books.totals()[-1]) == ("INV-000002", "-68.48")
    assert_sound(books)


def test_a_change_in_time_billed_elsewhere_gets_only_the_discount_that_it_adds(books):
    subscribed(books, billed_through="2026-05-01", agreed={"discounts": [{"amount": "180"}]})
    change(books, "2026-04-16", seats=20, invoice_now=True)
    assert amounts_of(books) == ["-50.00", "100.00", "-20.00"]
    change(books, "2026-04-21", seats=23, invoice_now=True)

    assert amounts_of(books) == ["-66.67", "76.67"]
    assert_sound(books)


def test_a_pause_takes_its_share_of_an_amount_with_it(books):
    subscribed(books, agreed=HUNDRED)
    agree(books, "2026-04-11", is_paused=True, **HUNDRED)
    agree(books, "2026-04-26", **HUNDRED)
    books.sweep("2026-05-01")

    assert books.billed() == Decimal("30.00") + 60
    assert_sound(books)
