import pytest

from onerater.bank.importing import import_statement
from onerater.bank.imports import list_imports, take_back_import
from onerater.bank.matching import Ignore, Match, ignore_entries, match_entry
from onerater.errors import NotFoundError, RefusedError
from onerater.receivables.payments import NewRefund, record_refund
from tests.bank.readers.files import booking, mt940, transaction
from tests.frames import run_command
from tests.receivables.desk import (
    ONE,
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

OPEN, PAID = ("open", "100.00"), ("paid", "0.00")


@pytest.fixture(autouse=True)
def open_invoice(books):
    books.catalog()
    invoice(books, "100")
    books.move_to("2026-05-20")


def test_its_payments_and_the_credit_that_they_spent_come_off_as_previewed(books, api):
    statement = transfer("130", ONE, "Acme"), transfer("5", "Fee", direction="DBIT")
    receive(books, *statement, balances=(0, 125))
    invoice(books, "20")
    [listed] = api.get("/v1/bank/imports").json()["items"]
    path = f"/v1/bank/imports/{listed['id']}/take-back"
    shown = api.post(f"{path}?preview=true").json()
    assert [(each["invoice"], each["before"], each["after"]) for each in shown["changes"]] == [
        (ONE, "0.00", "100.00"),
        (TWO, "0.00", "20.00"),
        (None, "10.00", "0.00"),
    ]
    assert (state(books), len(entries(books))) == (PAID, 2)
    assert api.post(f"{path}?confirm={shown['confirmation']}").json()["changes"] == shown["changes"]
    assert (state(books), state(books, TWO), credit(books)) == (OPEN, ("open", "20.00"), "0.00")
    assert entries(books) == books.sql("TABLE bank_balances") == []
    assert receive(books, *statement, balances=(0, 125)).matched == 1


def test_it_is_taken_back_once_from_the_command_line(books):
    receive(books, transfer("100", ONE))
    shown = run_command(books.engine.settings, books.engine.clock, "bank", "take-back", "1").out
    assert f"Due on {ONE}: 0.00 -> 100.00 EUR" in shown
    assert list_imports(books.engine).items[0].taken_back_at
    for import_id, error in ((1, RefusedError), (2, NotFoundError)):
        with pytest.raises(error):
            take_back_import(books.engine, import_id)


def test_an_entry_stays_while_another_import_shows_it(books):
    first = transfer("100", ONE, reference="B-1")
    receive(books, transfer("1", "a"), first)
    receive(books, first, transfer("2", "b"))
    result = take_back_import(books.engine, 1)
    assert (result.removed, result.kept, result.kept_by, state(books)) == (1, 1, [2], PAID)
    assert (take_back_import(books.engine, 2).removed, state(books)) == (2, OPEN)


def test_what_was_ignored_as_its_repeat_waits_again(books):
    receive(books, transfer("100", ONE))
    repeat = import_statement(books.engine, mt940(f":61:260509C100,NTRFNONREF\n:86:SEPA {ONE}"))
    assert repeat.suspected_repeats == 1
    ignore_entries(books.engine, Ignore(entries=[2]))
    take_back_import(books.engine, 1)
    assert [(entry.id, entry.state) for entry in entries(books)] == [(2, "unmatched")]


def test_a_batch_stays_while_the_statement_with_its_sum_does(books):
    receive(books, booking("100", reference="B-1"))
    details = transaction("A", "x", "60"), transaction("B", "y", "40")
    receive(books, booking("100", *details, reference="B-1"), kind="054")
    assert [take_back_import(books.engine, each).removed for each in (2, 1)] == [0, 2]


def test_a_payment_recorded_by_hand_stays(books):
    payment = pay(books, "100", ONE, date="2026-05-08")
    receive(books, transfer("100", ONE), reversal("100", ONE))
    for entry in (1, 2):
        match_entry(books.engine, entry, Match(payment=payment.id))
    take_back_import(books.engine, 1)
    assert state(books) == PAID


@pytest.mark.parametrize("text", [ONE, "unplaced"])
def test_a_return_in_another_import_waits_for_its_payment_again(books, text):
    receive(books, transfer("100", text))
    receive(books, reversal("100", text))
    take_back_import(books.engine, 1)
    assert [entry.state for entry in entries(books)] == ["unmatched"]
    assert receive(books, transfer("100", text)).unmatched == 0
    assert state(books) == OPEN
    take_back_import(books.engine, 2)
    assert state(books) == (PAID if text == ONE else OPEN)


def test_a_surplus_that_was_refunded_by_hand_stops_all_of_it(books):
    receive(books, transfer("130", ONE, "Acme"), transfer("10", "back", direction="DBIT"))
    match_entry(books.engine, 2, Match(customer="acme"))
    record_refund(books.engine, NewRefund(customer="acme"))
    with pytest.raises(RefusedError, match=r"20\.00 EUR of this payment was refunded"):
        take_back_import(books.engine, 1)
    assert (state(books), len(entries(books))) == (PAID, 2)


def test_its_findings_are_cleared(books):
    foreign_invoice(books, "ABCD-0001", "10")
    assert receive(books, transfer("10", "ABCD-0001")).findings == 1
    take_back_import(books.engine, 1)
    assert not books.sql("SELECT 1 FROM findings WHERE cleared_at IS NULL")
