import pytest

from onerater.bank.readers import find_repeats, read_statements
from tests.bank.readers.files import (
    appearances,
    booking,
    camt,
    entries,
    mt940,
    statement,
    transaction,
)

PAYMENT = booking(119, transaction())


def imported(*files):
    """The total in the books after importing the files in turn, with what a person is asked."""
    books = {}
    for data in files:
        incoming = appearances(data)
        known = find_repeats(list(incoming), list(books)).known
        books |= {each: entry.amount for each, entry in incoming.items() if each not in known}
    return sum(books.values())


def notification(*bookings):
    return camt(statement(*bookings), kind="054")


def test_two_identical_payments_stay_two_in_whichever_order_they_are_imported():
    both = camt(statement(PAYMENT, PAYMENT))
    assert imported(notification(PAYMENT), both) == imported(both, notification(PAYMENT)) == 238


@pytest.mark.parametrize("reference", ["", "SAME-FOR-ALL"])
def test_equal_amounts_from_different_payers_never_collapse(reference):
    files = [notification(booking(119, transaction(name), reference=reference)) for name in "AB"]
    assert imported(*files) == 238


def test_bank_references_tell_identical_payments_in_separate_files_apart():
    first, second = (booking(119, transaction(), reference=name) for name in ("B-1", "B-2"))
    assert imported(notification(first), notification(second)) == 238
    assert imported(notification(second), camt(statement(first, second))) == 238


def test_renumbering_and_the_banks_own_wording_do_not_make_an_entry_new():
    first = booking("119.00", transaction(), reference="007", more="<AddtlNtryInf>A</AddtlNtryInf>")
    again = booking("119", transaction("ACME", "inv 1"), reference="1")
    assert entries(notification(first))[0].identity == entries(notification(again))[0].identity


def test_a_reference_that_only_one_file_gives_does_not_make_an_entry_new():
    with_reference = notification(booking(119, transaction(), reference="B-1"))
    both = camt(statement(PAYMENT, PAYMENT))
    assert imported(with_reference, both, with_reference) == 238
    assert imported(both, with_reference) == 238


def test_a_batch_is_counted_once_when_only_the_notification_has_its_details():
    parts = transaction("A", amount=100), transaction("B", amount=200)
    total = camt(statement(booking(300, reference="B-1")))
    detailed = notification(booking(300, *parts, reference="B-1"))
    assert imported(total, detailed, total) == imported(detailed, total, detailed) == 300


def test_accounts_do_not_share_entries():
    assert imported(notification(PAYMENT), camt(statement(PAYMENT, account="OTHER"))) == 238


@pytest.mark.parametrize("balances", [(), (0, 119), (5, 5)])
def test_a_statement_that_a_file_contains_twice_is_read_once(balances):
    assert len(read_statements(camt(*[statement(PAYMENT, balances=balances)] * 2))) == 1


def test_statements_that_overlap_within_a_file_share_their_entries():
    morning = statement(PAYMENT, balances=(0, 119))
    day = statement(PAYMENT, booking(1), name="2", balances=(0, 120))
    assert len({entry.identity for entry in entries(camt(morning, day))}) == 2


def test_identical_payments_on_consecutive_pages_are_two():
    line = ":61:260509C119,NTRFNONREF\n:86:INV-1"
    first, second = mt940(line), mt940(line, "119,", "238,")
    assert imported(first + second + first + second) == imported(second + first) == 238


def test_one_payment_in_two_formats_shares_its_booking():
    [from_camt] = entries(notification(PAYMENT))
    same, other = entries(mt940(":61:260509C119,NTRFNONREF\n:61:260509C118,NTRFNONREF"))
    assert from_camt.identity.booking == same.identity.booking != other.identity.booking
