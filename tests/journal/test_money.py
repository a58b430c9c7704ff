"""What the ledger's entries post, on an invoice of ours for 119.00."""

import io

import pytest

from onerater.audit.run import audit
from onerater.imports.invoices import import_invoices
from onerater.receivables.adjustments import WriteOff, undo_write_off, write_off
from onerater.receivables.payments import NewRefund, PaymentUndo, record_refund, undo_payment
from tests.journal.reading import balances, close, posted, rows
from tests.receivables.desk import ONE, credit_note, invoice, pay

MONEY = ("payment", "refund", "write_off")


@pytest.fixture
def books(books):
    books.catalog(tax="19")
    invoice(books, "100.00")
    books.move_to("2026-05-20")
    yield books
    assert audit(books.engine).violations == []


def test_a_surplus_stays_in_the_customers_account_until_it_is_spent_or_refunded(books):
    pay(books, "150.00", ONE, date="2026-05-04")
    assert balances(books)["receivables"] == "-31.00"
    invoice(books, "10.00")
    record_refund(books.engine, NewRefund(customer="acme"))
    assert posted(books, *MONEY) == [
        "2026-05-04 bank receivables 119.00",
        "2026-05-04 bank receivables 31.00",
        "2026-05-20 receivables bank 19.10",
    ]
    assert [row.invoice for row in rows(books, *MONEY)] == [1, None, None]
    assert balances(books) == {"bank": "130.90", "revenue": "-110.00", "tax": "-20.90"}


def test_a_credit_note_on_a_paid_invoice_is_posted_once(books):
    pay(books, "119.00", ONE)
    credit_note(books, ONE, amount="10.00")
    assert balances(books) == {
        "bank": "119.00",
        "receivables": "-11.90",
        "revenue": "-90.00",
        "tax": "-17.10",
    }


@pytest.mark.parametrize(("returned_on", "day"), [(None, "04"), ("2026-05-12", "12")])
def test_undoing_a_payment_posts_its_opposite(books, returned_on, day):
    payment = pay(books, "119.00", ONE, date="2026-05-04")
    undo_payment(books.engine, payment.id, PaymentUndo(returned_on=returned_on))
    assert posted(books, *MONEY) == [
        "2026-05-04 bank receivables 119.00",
        f"2026-05-{day} receivables bank 119.00",
    ]


def test_a_write_off_is_a_bad_debt_until_it_is_undone_or_paid(books):
    write_off(books.engine, ONE, WriteOff(amount="19.00"))
    assert balances(books)["bad_debts"] == "19.00"
    undo_write_off(books.engine, ONE)
    write_off(books.engine, ONE, WriteOff())
    pay(books, "100.00", ONE)
    assert balances(books) == {
        "bad_debts": "19.00",
        "bank": "100.00",
        "revenue": "-100.00",
        "tax": "-19.00",
    }


def test_money_of_a_closed_day_is_posted_on_the_first_open_one(books):
    before = balances(books, "2026-04-30")
    close(books, "2026-04-30")
    pay(books, "119.00", ONE, date="2026-04-28")
    [row] = rows(books, "payment")
    assert (str(row.belongs_to), str(row.date)) == ("2026-04-28", "2026-05-01")
    assert balances(books, "2026-04-30") == before


def test_an_imported_invoice_is_an_opening_balance(books):
    before = balances(books)
    file = (
        "number,customer,currency,issue_date,total,tax,amount_due\n"
        "OLD-7,acme,EUR,2026-03-01,238.00,38.00,200.00\n"
    )
    assert import_invoices(books.engine, io.BytesIO(file.encode())).created == 1
    assert posted(books, "opening_balance", "payment") == [
        "2026-03-01 receivables opening_balance 238.00",
        "2026-03-01 opening_balance receivables 38.00",
    ]
    assert balances(books) == before | {"receivables": "319.00", "opening_balance": "-200.00"}
