"""Paying an invoice in another currency, and bank fees on a short payment."""

import pytest

from onerater.audit.run import audit
from onerater.bank.matching import Match, match_entry, undo_entry
from onerater.bank.suggestions import suggest
from onerater.errors import InvalidInputError, RefusedError
from onerater.receivables.bank_fees import BankFees, book_bank_fees, undo_bank_fees
from onerater.receivables.payments import PaymentUndo, undo_payment
from onerater.receivables.views import get_payment
from onerater.reports.report import Between
from onerater.reports.roll_forward import roll_forward
from tests.currencies.shorthand import rate
from tests.receivables.desk import (
    ONE,
    TWO,
    credit,
    credit_note,
    entries,
    invoice,
    pay,
    receive,
    reversal,
    state,
    transfer,
)


@pytest.fixture(autouse=True)
def audited(books):
    books.catalog()
    books.customer(name="Acme Limited")
    books.move_to("2026-05-20")
    yield
    assert audit(books.engine).violations == []


def fees(books, number=ONE, **request):
    return book_bank_fees(books.engine, number, BankFees(**request))


@pytest.mark.parametrize(
    ("euros", "more", "worth", "left", "in_credit"),
    [
        ("776.00", {}, "1000.00", ("paid", "0.00"), "0.00"),
        ("824.00", {}, "1000.00", ("paid", "0.00"), "0.00"),
        ("775.00", {}, "968.75", ("open", "31.25"), "0.00"),
        ("880.00", {}, "1100.00", ("paid", "0.00"), "100.00"),
        ("790.00", {"settles": "990"}, "990.00", ("open", "10.00"), "0.00"),
        ("790.00", {"bank_fees": True}, "987.50", ("paid", "0.00"), "0.00"),
    ],
)
def test_euros_settle_dollars_at_the_days_rate_or_in_full_if_close(
    books, euros, more, worth, left, in_credit
):
    rate(books, "1.25", "2026-05-20")
    invoice(books, "1000", currency="USD")
    paid = pay(books, euros, ONE, currency="EUR", **more)
    assert (paid.amount, paid.currency, paid.received_amount) == (worth, "USD", euros)
    assert (state(books), credit(books)) == (left, in_credit)


def test_without_a_rate_a_person_says_what_it_settles(books):
    invoice(books, "1000", currency="USD")
    invoice(books, "50")
    with pytest.raises(RefusedError, match=r"no exchange rate .* of the 1000\.00 USD unpaid"):
        pay(books, "800", ONE, currency="EUR")
    with pytest.raises(InvalidInputError, match="only for invoices in another currency"):
        pay(books, "800", ONE, settles="1000")
    with pytest.raises(RefusedError, match="invoices of one currency"):
        pay(books, "850", ONE, TWO, currency="EUR", settles="1060")
    pay(books, "800", ONE, currency="EUR", settles="1000")
    assert state(books) == ("paid", "0.00")


def test_a_transfer_in_another_currency_is_only_suggested_and_can_come_back(books):
    rate(books, "1.25", "2026-05-08")
    invoice(books, "1000", currency="USD")
    receive(books, transfer("795.00", ONE, "Acme Limited"))
    assert (entries(books)[0].state, state(books)) == ("unmatched", ("open", "1000.00"))
    best = suggest(books.engine, 1)[0]
    assert "at 1 EUR = 1.25 USD it is worth 993.75 USD" in best.reasons
    match_entry(books.engine, 1, best.match)
    assert (state(books), audit(books.engine).violations) == (("paid", "0.00"), [])
    receive(books, reversal("795.00", ONE))
    assert (entries(books)[0].state, state(books)) == ("returned", ("open", "1000.00"))


def test_a_part_in_another_currency_is_suggested_for_its_invoice_and_not_as_credit(books):
    invoice(books, "1000", currency="USD")
    receive(books, transfer("760.00", ONE, "Acme Limited"))
    assert suggest(books.engine, 1) == []
    rate(books, "1.25", "2026-05-08")
    [guess] = suggest(books.engine, 1)
    match_entry(books.engine, 1, guess.match)
    assert state(books) == ("open", "50.00")
    undo_entry(books.engine, 1)
    paid = match_entry(books.engine, 1, guess.with_bank_fees).payment
    assert (state(books)[0], get_payment(books.engine, paid).bank_fees) == ("paid", "50.00")


def test_what_money_settles_cannot_be_far_from_its_worth(books):
    invoice(books, "1000", currency="USD")
    rate(books, "1.25", "2026-05-08")
    with pytest.raises(RefusedError, match=r"80\.00 EUR is worth 100\.00 USD"):
        pay(books, "80", ONE, currency="EUR", settles="1000", date="2026-05-09")
    pay(books, "700", ONE, currency="EUR", settles="1000", date="2026-05-09")
    assert state(books) == ("paid", "0.00")


@pytest.mark.parametrize("typed", ["795.00", "796.00"])
def test_money_recorded_by_hand_in_another_currency_is_not_counted_twice(books, typed):
    invoice(books, "1000", currency="USD")
    paid = pay(books, typed, ONE, currency="EUR", settles="1000", date="2026-05-09")
    receive(books, transfer("795.00", ONE, "Acme Limited"))
    with pytest.raises(RefusedError, match="was recorded by hand"):
        match_entry(books.engine, 1, Match(invoices=[ONE], settles="1000"))
    if typed == "795.00":
        assert match_entry(books.engine, 1, suggest(books.engine, 1)[0].match).payment == paid.id


def test_bank_fees_settle_a_short_payment_and_can_be_undone(books):
    invoice(books, "1000")
    with pytest.raises(RefusedError, match="has no payment"):
        fees(books)
    first = pay(books, "400", ONE, date="2026-05-18")
    with pytest.raises(RefusedError, match=r"600\.00 EUR is too much"):
        fees(books)
    second = pay(books, "585", ONE)
    assert (fees(books).status, get_payment(books.engine, second.id).bank_fees) == ("paid", "15.00")
    [total] = roll_forward(books.engine, Between()).totals
    assert (total.paid, total.written_off, total.closing) == ("1000.00", "0.00", "0.00")
    assert undo_bank_fees(books.engine, ONE).amount_due == "15.00"
    with pytest.raises(RefusedError, match="No bank fees"):
        undo_bank_fees(books.engine, ONE)
    assert fees(books, amount="10").amount_due == "5.00"
    undo_payment(books.engine, first.id, PaymentUndo())
    assert state(books) == ("open", "405.00")
    undo_payment(books.engine, second.id, PaymentUndo())
    assert state(books) == ("open", "1000.00")


def test_undoing_fees_takes_back_the_credit_that_they_made_room_for(books):
    invoice(books, "1000")
    pay(books, "985", ONE, bank_fees=True)
    credit_note(books)
    assert credit(books) == "1000.00"
    undo_bank_fees(books.engine, ONE)
    assert (state(books), credit(books)) == (("paid", "0.00"), "985.00")


@pytest.mark.parametrize(("is_undone", "due"), [(False, "0.00"), (True, "15.00")])
def test_a_payment_whose_return_is_undone_has_the_fees_that_it_had(books, is_undone, due):
    invoice(books, "1000")
    receive(books, transfer("985.00", "Thanks", "Acme Limited"))
    match_entry(books.engine, 1, suggest(books.engine, 1)[0].with_bank_fees)
    if is_undone:
        undo_bank_fees(books.engine, ONE)
    receive(books, reversal("985.00", "Thanks"))
    assert state(books) == ("open", "1000.00")
    undo_entry(books.engine, 2)
    assert state(books)[1] == due
