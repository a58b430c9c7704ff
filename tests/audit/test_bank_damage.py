import pytest

from onerater.audit.run import audit
from onerater.bank.imports import take_back_import
from onerater.bank.matching import Match, match_entry
from onerater.receivables.payments import PaymentUndo, undo_payment
from tests.audit.histories import damage
from tests.receivables.desk import ONE, invoice, pay, receive, reversal, transfer

DAMAGE = {
    "bank_entry_state": ("7.00", "UPDATE bank_entries SET state = 'matched' WHERE id = 5"),
    "payment_without_entry": ("40.00", "DELETE FROM bank_entries WHERE id = 1"),
    "bank_entry_twice": ("40.00", """UPDATE bank_entries SET identifiers = '{"a": "b"}'"""),
    "payment_counted_twice": ("9.00", "UPDATE payments SET note = NULL"),
    "bank_entry_in_future": ("40.00", "UPDATE bank_entries SET date = '2026-09-05' WHERE id = 1"),
}


@pytest.fixture(autouse=True)
def banked(books):
    books.catalog()
    invoice(books, "100")
    books.move_to("2026-05-20")
    for number in "AB":
        receive(books, transfer("40", ONE, "Acme", more=f"<NtryRef>{number}</NtryRef>"))
    receive(books, transfer("5", ONE, "Acme"), reversal("5", ONE))
    receive(books, transfer("7", ONE, "Acme"))
    undo_payment(books.engine, 4, PaymentUndo(returned_on="2026-05-12"))
    pay(books, "9", ONE, date="2026-05-09")
    receive(books, transfer("9", "thanks"))
    match_entry(books.engine, 6, Match(invoices=[ONE], is_separate=True))
    take_back_import(books.engine, receive(books, transfer("1", ONE, "Acme")).import_id)


def test_sound_books_pass(books):
    assert audit(books.engine).violations == []


@pytest.mark.parametrize("kind", DAMAGE)
def test_planted_damage_is_named(books, kind):
    amount, statement = DAMAGE[kind]
    damage(books, statement)
    [found] = audit(books.engine).violations
    assert (found.kind.removeprefix("audit_"), found.amount) == (kind, amount)
