"""No order of corrections, credits, reissues and cancellations gives back more than was billed."""

from contextlib import suppress

import pytest

from onerater.errors import RefusedError
from tests.corrections.history import History, begin, billed_by_rate
from tests.corrections.shorthand import assert_sound
from tests.receivables.desk import credit_note


@pytest.mark.parametrize("seed", [1, 3, 8])
def test_nothing_is_given_back_beyond_what_was_billed_at_any_rate(books, seed):
    begin(books)
    for _ in History(books, seed).run(45):
        net, tax = billed_by_rate(books)
        assert min(net.values()) >= 0
        assert min(tax.values()) >= 0
    assert_sound(books)

    # Crediting all that is left then leaves neither a cent of net nor one of tax.
    for invoice in reversed(books.invoices(kind="invoice")):
        with suppress(RefusedError):
            credit_note(books, invoice.number)
    net, tax = billed_by_rate(books)
    assert min(net.values()) >= 0
    for percent, amount in tax.items():
        is_cleared = not any(left for key, left in net.items() if key[0] == percent)
        assert amount == 0 if is_cleared else amount >= 0
