"""Money that names a cancelled invoice belongs to its replacement."""

import pytest

from onerater.receivables.payments import PaymentUndo, undo_payment
from tests.corrections.shorthand import assert_sound, reissue
from tests.receivables.desk import (
    ONE,
    THREE,
    TWO,
    credit,
    entries,
    invoice,
    pay,
    receive,
    state,
    transfer,
)


@pytest.fixture
def paid_in_part(books):
    """Returns the payment. INV-000003 replaces INV-000002, which replaced INV-000001."""
    books.catalog(tax="19")
    invoice(books, "100")
    payment = pay(books, "19", ONE)
    reissue(books, ONE)
    reissue(books, TWO)
    books.move_to("2026-05-10")
    return payment


def test_a_payment_for_the_old_number_pays_the_latest(books, paid_in_part):
    receive(books, transfer("100.00", ONE, payer="acme"))
    assert [(x.state, x.note) for x in entries(books)] == [
        ("unmatched", f"It names {ONE}, which was replaced by {TWO}.")
    ]
    pay(books, "100", ONE)
    assert (state(books, THREE), credit(books)) == (("paid", "0.00"), "0.00")


def test_a_payment_that_is_undone_is_due_again_on_the_latest(books, paid_in_part):
    undo_payment(books.engine, paid_in_part.id, PaymentUndo())
    assert [state(books, number)[1] for number in (ONE, TWO, THREE)] == ["0.00", "0.00", "119.00"]
    assert_sound(books)
