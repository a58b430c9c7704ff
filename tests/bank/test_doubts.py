"""A number alone pays nothing, and money on the books already is not put there again."""

import pytest

from onerater.bank.matching import Match, match_entry, undo_entry
from onerater.bank.suggestions import suggest
from onerater.errors import RefusedError
from onerater.invoices.numbering import payment_reference
from onerater.receivables.allocating import Allocation
from onerater.receivables.payments import PaymentUndo, reallocate_payment, undo_payment
from tests.receivables.desk import (
    ONE,
    THREE,
    TWO,
    credit,
    entries,
    foreign_invoice,
    invoice,
    pay,
    receive,
    reversal,
    state,
    transfer,
)

OPEN, PAID = ("open", "190.40"), ("paid", "0.00")


@pytest.fixture(autouse=True)
def two_customers(books):
    books.catalog()
    books.customer(name="Müller Logistik GmbH")
    books.customer("short", name="Short AG")
    invoice(books, "190.40"), invoice(books, "476", customer="short")
    books.move_to("2026-05-20")


@pytest.mark.parametrize(
    ("amount", "text", "payer", "note"),
    [
        ("476", ONE, "Short AG", "seems to be from short"),
        ("190.40", ONE, "SHORT AG", "seems to be from short"),
        ("35", f"Refund of our {ONE}", "Paper Supplies Ltd", "nothing shows that it is from acme"),
        ("476", ONE, "", "nothing shows that it is from acme"),
        ("60", ONE, "Müller Logistik", f"is what is due on {THREE}"),
    ],
)
def test_a_payer_or_an_amount_that_speaks_against_the_number_makes_it_wait(
    books, amount, text, payer, note
):
    invoice(books, "60")
    assert receive(books, transfer(amount, text, payer)).unmatched == 1
    assert note in entries(books)[0].note
    assert (state(books), credit(books)) == (OPEN, "0.00")


@pytest.mark.parametrize(("text", "payer"), [(ONE, "Short AG"), (f"Short AG {ONE}", "")])
def test_a_mistyped_number_is_offered_to_the_payers_own_invoice_first(books, text, payer):
    receive(books, transfer("476", text, payer))
    assert [each.number for each in suggest(books.engine, 1)[0].invoices] == [TWO]


def test_a_twin_in_the_same_file_waits_if_it_is_what_another_invoice_is_due(books):
    invoice(books, "190.40")
    receive(books, *[transfer("190.40", ONE, "Müller Logistik")] * 2)
    assert f"is what is due on {THREE}" in entries(books)[1].note
    assert (state(books), credit(books)) == (PAID, "0.00")


def test_a_twin_is_credit_if_the_same_file_has_paid_that_other_invoice(books):
    invoice(books, "190.40")
    receive(books, *(transfer("190.40", each, "Müller Logistik") for each in (THREE, ONE, ONE)))
    assert credit(books) == "190.40"


@pytest.mark.parametrize(
    ("amount", "text", "payer", "due"),
    [
        ("190.40", ONE, "Parent Holding SE", "0.00"),
        ("100", ONE, "MUELLER LOGISTIK G.M.B.H", "90.40"),
        ("100", ONE, "MULLER LOGI", "90.40"),
        ("100", f"SEPA Muller Logistik {ONE}", "", "90.40"),
        ("100", payment_reference(ONE), "Parent Holding SE", "90.40"),
    ],
)
def test_the_amount_the_name_or_check_digits_bear_a_number_out(books, amount, text, payer, due):
    receive(books, transfer(amount, text, payer))
    assert state(books)[1] == due


@pytest.mark.parametrize(
    ("payer", "due"),
    [("P. Vandenberg", "60.00"), ("VANDENBERG P", "60.00"), ("J. Vandenberg", "100.00")],
)
def test_initials_stand_for_a_persons_given_names(books, payer, due):
    books.customer("peter", name="Peter Vandenberg")
    invoice(books, "100", customer="peter")
    receive(books, transfer("40", THREE, payer))
    assert state(books, THREE)[1] == due


def test_an_account_that_another_customer_pays_from_speaks_against_it(books):
    iban = "DE89370400440532013000"
    receive(books, transfer("476", TWO, "S. Holding", iban=iban))
    assert receive(books, transfer("190.40", ONE, "S. Holding", iban=iban)).unmatched == 1


def test_two_short_numbers_whose_invoices_add_up_are_suggested_together(books):
    for number, total in (("INV-1042", "30"), ("INV-1045", "5"), ("INV-1047", "70")):
        foreign_invoice(books, number, total, issuer="onerater")
    receive(books, transfer("100", "Rechnung 1047 und 1042", "Somebody"))
    assert {each.number for each in suggest(books.engine, 1)[0].invoices} == {
        "INV-1042",
        "INV-1047",
    }


def test_a_suggestion_is_refused_once_the_payment_is_recorded_by_hand(books):
    receive(books, transfer("190.40", "thanks", "Müller Logistik"))
    [stale] = suggest(books.engine, 1)
    payment = pay(books, "190.40", ONE)
    for match in (stale.match, Match(customer="acme")):
        with pytest.raises(RefusedError, match=f"Payment {payment.id} .* recorded by hand"):
            match_entry(books.engine, 1, match)
    assert (credit(books), [each.kind for each in suggest(books.engine, 1)]) == ("0.00", ["link"])
    match_entry(books.engine, 1, Match(customer="acme", is_separate=True))
    assert credit(books) == "190.40"


@pytest.mark.parametrize("is_marked", [True, False])
def test_a_return_recorded_by_hand_is_shown_by_its_entries_and_counted_once(books, is_marked):
    receive(books, transfer("190.40", ONE))
    undo_payment(books.engine, 1, PaymentUndo(returned_on="2026-05-12"))
    assert entries(books)[0].state == "returned"
    unmarked = transfer("190.40", ONE, day="2026-05-12", direction="DBIT")
    receive(books, reversal("190.40", ONE) if is_marked else unmarked)
    if not is_marked:
        match_entry(books.engine, 2, suggest(books.engine, 2)[0].match)
    assert ([e.state for e in entries(books)], state(books)) == (["returned", "matched"], OPEN)
    for entry in (2, 1):
        assert (undo_entry(books.engine, entry).state, state(books)) == ("unmatched", OPEN)


def test_undoing_the_banks_return_makes_the_payment_matched_again(books):
    receive(books, transfer("190.40", ONE), reversal("190.40", ONE))
    undo_entry(books.engine, 2)
    assert (entries(books)[0].state, state(books)) == ("matched", PAID)


def test_a_moved_payment_leaves_nothing_behind(books):
    receive(books, transfer("190.40", ONE))
    reallocate_payment(books.engine, 1, Allocation(invoices=[TWO]))
    [entry] = entries(books)
    assert (entry.invoices, entry.note) == ([TWO], None)
    assert (state(books), state(books, TWO)) == (OPEN, ("open", "285.60"))
