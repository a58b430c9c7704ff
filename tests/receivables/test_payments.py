import psycopg
import pytest

from onerater.errors import RefusedError
from onerater.receivables import adjustments
from onerater.receivables.adjustments import CreditToApply, Dispute, WriteOff
from onerater.receivables.allocating import Allocation
from onerater.receivables.payments import (
    NewRefund,
    PaymentUndo,
    reallocate_payment,
    record_refund,
    undo_payment,
)
from onerater.receivables.views import LedgerFilter, list_ledger, list_payments
from tests.receivables.desk import (
    ONE,
    THREE,
    TWO,
    credit,
    credit_note,
    foreign_invoice,
    invoice,
    pay,
    state,
)


@pytest.fixture(autouse=True)
def first_invoice(books):
    books.catalog()
    invoice(books, "100")


def undo(books, payment, **request):
    return undo_payment(books.engine, payment.id, PaymentUndo(**request))


def test_a_split_pays_each_invoice_its_share_and_can_be_moved(books):
    invoice(books, "50", customer="bolt")
    payment = pay(books, "70", ONE, {"invoice": TWO, "amount": "30"})
    assert [state(books, n)[1] for n in (ONE, TWO)] == ["60.00", "20.00"]
    moved = reallocate_payment(books.engine, payment.id, Allocation(invoices=[TWO]))
    assert [(a.invoice, a.amount) for a in moved.allocations] == [(TWO, "50.00"), (None, "20.00")]
    assert (state(books), credit(books, "bolt")) == (("open", "100.00"), "20.00")


@pytest.mark.parametrize("day", ["0026-04-01", "2062-04-01"])
def test_a_mistyped_year_is_refused(books, day):
    with pytest.raises(RefusedError, match=day):
        pay(books, "10", ONE, date=day)


def test_a_payment_that_does_not_fit_is_refused_whole(books):
    invoice(books, "50", customer="bolt")
    invoice(books, "5", currency="USD")
    foreign_invoice(books, "ABC-1", "10")
    for arguments, message in [
        (["151", ONE, TWO], "1.00 EUR is left over"),
        (["10", {"invoice": ONE, "amount": "11"}], "more than the payment"),
        (["200", {"invoice": ONE, "amount": "101"}], "Only 100.00 EUR"),
        (["10", ONE, ONE], "named twice"),
        (["10", ONE, THREE], "is in USD"),
        (["10", "ABC-1"], "Stripe's dashboard"),
    ]:
        with pytest.raises(RefusedError, match=message):
            pay(books, *arguments)
    with pytest.raises(RefusedError, match="in the future"):
        pay(books, "10", ONE, date="2026-05-01")
    assert list_payments(books.engine).items == []


def test_undoing_an_overpayment_reopens_the_invoices_that_spent_it(books):
    payment = pay(books, "115", ONE)
    assert [invoice(books, price).amount_due for price in ("10", "20")] == ["0.00", "15.00"]
    assert undo(books, payment).status == "undone"
    assert [state(books, n)[1] for n in (ONE, TWO, THREE)] == ["100.00", "10.00", "20.00"]
    assert credit(books) == "0.00"
    with pytest.raises(RefusedError, match="already"):
        undo(books, payment)


def test_a_refunded_overpayment_is_undone_only_after_its_refund(books):
    payment = pay(books, "115", ONE)
    with pytest.raises(RefusedError, match=r"Only 15\.00 EUR"):
        record_refund(books.engine, NewRefund(customer="acme", amount="15.01"))
    refund = record_refund(books.engine, NewRefund(customer="acme"))
    assert (refund.amount, credit(books)) == ("-15.00", "0.00")
    with pytest.raises(RefusedError, match="Undo that refund"):
        undo(books, payment)
    undo(books, refund)
    undo(books, payment)
    assert (state(books), credit(books)) == (("open", "100.00"), "0.00")


def test_a_credited_invoice_whose_payment_is_undone_is_void(books):
    payment = pay(books, "100", ONE)
    credit_note(books)
    undo(books, payment)
    assert (state(books), credit(books)) == (("void", "0.00"), "0.00")


def test_money_that_arrives_after_a_write_off_undoes_it(books):
    assert adjustments.write_off(books.engine, ONE, WriteOff()).status == "uncollectible"
    pay(books, "40", ONE)
    assert state(books) == ("uncollectible", "0.00")
    rest = pay(books, "60", ONE)
    assert (state(books), credit(books)) == (("paid", "0.00"), "0.00")
    undo(books, rest)
    assert state(books) == ("uncollectible", "0.00")
    assert adjustments.undo_write_off(books.engine, ONE).amount_due == "60.00"


def test_credit_is_applied_to_an_open_invoice_on_request(books):
    with pytest.raises(RefusedError, match="Nothing is in the EUR credit"):
        adjustments.apply_credit(books.engine, ONE, CreditToApply())
    pay(books, "130", customer="acme")
    assert adjustments.apply_credit(books.engine, ONE, CreditToApply()).status == "paid"
    assert credit(books) == "30.00"
    [entry] = list_ledger(books.engine, LedgerFilter(invoice=ONE)).items
    assert (entry.kind, entry.amount) == ("credit_applied", "-100.00")


def test_a_dispute_marks_the_invoice_until_it_is_resolved(books):
    assert adjustments.dispute(books.engine, ONE, Dispute()).disputed_at == books.engine.now()
    assert adjustments.resolve_dispute(books.engine, ONE).disputed_at is None


def test_payments_are_paged_and_filtered(books):
    invoice(books, "5", customer="bolt")
    ids = [pay(books, "1", number).id for number in (ONE, TWO, ONE)]
    first = list_payments(books.engine, LedgerFilter(customer="acme"), limit=1)
    second = list_payments(books.engine, LedgerFilter(customer="acme"), after=first.next)
    assert [each.id for each in first.items + second.items] == [ids[2], ids[0]]


@pytest.mark.parametrize(
    ("currency", "amount", "payment"), [("EUR", "-0.01", 1), ("USD", "-1", 1), ("EUR", "-1", 7)]
)
def test_the_schema_refuses_to_allocate_more_than_was_paid(books, currency, amount, payment):
    pay(books, "10", ONE)
    with pytest.raises(psycopg.IntegrityError, match="within its amount"):
        books.sql(
            "INSERT INTO ledger_entries (customer, currency, holder, kind, amount, payment,"
            " effective_at, recorded_at, actor)"
            " VALUES ('acme', %s, 'onerater', 'payment', %s, %s, now(), now(), 'test')",
            [currency, amount, payment],
        )
    with pytest.raises(psycopg.IntegrityError, match="a payment is final"):
        books.sql("UPDATE payments SET amount = 11")
