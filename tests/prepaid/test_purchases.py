"""Selling credit on an invoice of ours, and taking it back."""

import pytest

from onerater.errors import InvalidInputError, NotFoundError, RefusedError
from onerater.prepaid.views import get_grant
from onerater.prepaid.withdrawing import Withdrawal, withdraw_grant
from onerater.previews.confirming import confirm, preview
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.receivables.reissuing import Reissue, reissue_invoice
from tests.books import Books
from tests.prepaid.shorthand import assert_sound, correct, grant, history, open_books, remaining


@pytest.fixture
def acme(books):
    open_books(books, tax="19", seat_price=None).subscribe()
    return books


def use_600(books):
    books.use(600, "2026-04-01")
    books.sweep("2026-05-01")


def credit(books, number, amount=None):
    return issue_credit_note(books.engine, number, NewCreditNote(amount=amount))


def test_the_price_is_invoiced_at_once_with_tax_and_only_once(acme):
    bought = grant(acme, price="900", id="g")
    assert grant(acme, price="900", id="g") == bought
    [invoice] = acme.invoices()
    assert [(x.type, x.amount) for x in invoice.lines] == [("prepaid_purchase", "900.00")]
    assert (bought.invoice, bought.invoice_total) == (invoice.number, "1071.00")
    assert history(acme, "g") == [("bought", "1000.00")]
    with pytest.raises(RefusedError, match="with another price"):
        grant(acme, price="800", id="g")


def test_a_preview_stores_nothing_and_can_be_confirmed(acme):
    def operation(engine):
        return grant(Books(engine), price="900", starts_at=None)

    shown, code = preview(acme.engine, operation)
    assert (shown.invoice_total, remaining(acme), acme.invoices()) == ("1071.00", [], [])
    acme.move_to("2026-04-01T00:05")
    operation(confirm(acme.engine, code, operation))
    assert (remaining(acme), acme.totals()) == (["1000.00"], ["1071.00"])


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ({"customer": "nobody"}, NotFoundError, "nobody"),
        ({"currency": "USD"}, RefusedError, "is billed in EUR"),
        ({"amount": "10.001"}, InvalidInputError, "too many decimal places"),
        ({"expires_at": "2026-04-01"}, InvalidInputError, "must expire after it starts"),
    ],
)
def test_a_faulty_grant_stores_nothing(acme, fault, error, message):
    with pytest.raises(error, match=message):
        grant(acme, price="900", **fault)
    assert (remaining(acme), acme.invoices()) == ([], [])


def test_a_credit_note_withdraws_its_share_but_never_what_is_drawn(acme):
    number = grant(acme, price="900", id="g").invoice
    use_600(acme)
    credit(acme, number, "90")
    assert remaining(acme) == ["300.00"]
    with pytest.raises(RefusedError, match=r"at most 360\.00 EUR of its price"):
        credit(acme, number, "270.01")
    credit(acme, number, "270")
    assert history(acme, "g")[2:] == [("withdrawn", "-100.00"), ("withdrawn", "-300.00")]


def test_reissuing_keeps_the_grant_and_ties_it_to_the_new_invoice(acme):
    number = grant(acme, price="900", id="g").invoice
    use_600(acme)
    new = reissue_invoice(acme.engine, number, Reissue()).invoice.number
    assert history(acme, "g") == [("bought", "1000.00"), ("drawn", "-600.00")]
    assert get_grant(acme.engine, "g").invoice == new
    credit(acme, new, "360")
    assert_sound(acme)
    assert remaining(acme) == ["0.00"]


def test_billing_a_credited_price_again_restores_the_credit(acme):
    number = grant(acme, price="900").invoice
    credit(acme, number)
    assert remaining(acme) == ["0.00"]
    reissue_invoice(acme.engine, number, Reissue())
    assert remaining(acme) == ["1000.00"]


@pytest.mark.parametrize(
    ("price", "keep_invoice", "credited", "after_correction"),
    [("900", False, "-428.40", "500.00"), ("900", True, None, "0.00"), (None, False, None, "0.00")],
)
def test_withdrawing_takes_what_is_left(acme, price, keep_invoice, credited, after_correction):
    grant(acme, price=price, id="g")
    use_600(acme)
    done = withdraw_grant(acme.engine, "g", Withdrawal(keep_invoice=keep_invoice))
    assert (done.status, done.withdrawn, done.credit_note_total) == (
        "withdrawn",
        "400.00",
        credited,
    )
    with pytest.raises(RefusedError, match="Nothing is left"):
        withdraw_grant(acme.engine, "g", Withdrawal())
    acme.use(50, "2026-05-01")
    acme.sweep("2026-06-01")
    correct(acme, "e0001", 100, "2026-04-01")
    acme.sweep("2026-07-01")
    assert (acme.billed("usage"), remaining(acme)) == (50, [after_correction])
    assert_sound(acme)
