"""What comes after a closing changes no report of a closed day, and shows on the first open one."""

import pytest

from onerater.receivables.adjustments import WriteOff, write_off
from onerater.receivables.payments import PaymentUndo, undo_payment
from onerater.reports import freezing
from onerater.reports.ageing import ageing
from onerater.reports.report import AsOf, Between
from onerater.reports.roll_forward import roll_forward
from onerater.reports.statement import CustomerBetween, customer_statement
from onerater.reports.tax import tax_report
from onerater.reports.unbilled import unbilled_usage
from onerater.subscriptions.customers import update_customer
from tests.books import plan
from tests.closing.shorthand import close_regardless, mid_month, reopen
from tests.receivables.desk import ONE, THREE, TWO, credit_note, invoice, pay
from tests.reports.rendering import render_all, table
from tests.stripe.test_restore import losing_everything_since_now

FIRST_OPEN_DAY = {"first_day": "2026-05-01", "last_day": "2026-05-01"}
ROLLED = "opening invoiced credited paid written_off closing"


def april(books):
    return render_all(books.engine, "2026-04-01", "2026-04-30")


def close_april(books):
    before = april(books)
    close_regardless(books, "2026-04-30")
    closed = april(books)
    # The closing accrues revenue.
    assert closed | {"revenue": None} == before | {"revenue": None}
    return closed


def test_backdated_money_usage_and_subscriptions_and_a_new_name(books):
    books.catalog(plan(envelopes="1.00"))
    books.customer(name="Old name", country="FR", vat_id="FR40303265045")
    books.subscribe(), books.sweep(), invoice(books, "50"), invoice(books, "7")
    books.use(5, "2026-04-01"), pay(books, "10", ONE), books.move_to("2026-05-10")
    before = close_april(books)
    mid_month = render_all(books.engine, "2026-04-01", "2026-04-15")
    undo_payment(books.engine, 1, PaymentUndo())
    pay(books, "50", TWO, date="2026-04-20")
    write_off(books.engine, THREE, WriteOff(date="2026-04-25"))
    books.use(100, "2026-04-02"), books.subscribe("late", "late"), books.sweep()
    credit_note(books, ONE), update_customer(books.engine, "acme", {"name": "New name"})
    assert april(books) == before
    assert render_all(books.engine, "2026-04-01", "2026-04-15") == mid_month
    [total] = roll_forward(books.engine, Between(**FIRST_OPEN_DAY)).totals
    assert table([total], ROLLED) == ["57.00 0.00 0.00 40.00 7.00 10.00"]
    assert table(ageing(books.engine, AsOf(as_of="2026-05-01")).rows, "name total") == [
        "New name 10.00"
    ]
    statement = customer_statement(books.engine, CustomerBetween(customer="acme", **FIRST_OPEN_DAY))
    assert table(statement.rows[1:], "kind belongs_to amount") == [
        "payment_reversed 2026-04-01 10.00",
        "payment 2026-04-20 -50.00",
        "write_off 2026-04-25 -7.00",
    ]
    reopen(books)
    assert unbilled(books, "2026-04-30") == ["105.00"]


def unbilled(books, day):
    return table(unbilled_usage(books.engine, AsOf(as_of=day)).totals, "amount")


@pytest.mark.parametrize("is_large", [False, True])
def test_each_month_is_kept_though_nobody_has_read_it(books, monkeypatch, is_large):
    mid_month(books).sweep("2026-06-05")
    books.use(7, "2026-05-20"), books.use(3, "2026-06-02")
    if is_large:
        monkeypatch.setattr(freezing, "_SUBSCRIPTIONS_PRICED_MAX", 0)
    close_regardless(books, "2026-05-31")
    books.use(1000, "2026-05-21")
    if is_large:
        freezing.freeze_closed_unbilled(books.engine)
    books.use(1000, "2026-04-21")
    assert unbilled(books, "2026-04-30") + unbilled(books, "2026-05-31") == ["100.00", "147.00"]
    reopen(books, "2026-05-01"), close_regardless(books, "2026-05-31")
    assert unbilled(books, "2026-04-30") + unbilled(books, "2026-05-31") == ["100.00", "2147.00"]


def test_a_restore_brings_back_the_reports_of_its_own_closings(books, create_database):
    mid_month(books, plan(envelopes="1.00"))
    with losing_everything_since_now(books, create_database):
        lost = close_april(books)
    assert close_april(books) == lost
    with losing_everything_since_now(books, create_database):
        reopen(books), books.use(5, "2026-04-21"), close_regardless(books, "2026-04-30")
        assert unbilled(books, "2026-04-30") == ["105.00"]
    books.use(5, "2026-04-21")
    assert april(books) == lost
    books.engine.close()


def test_what_stripe_did_in_a_closed_month_and_we_hear_of_later(stripe_books):
    books = stripe_books
    books.catalog()
    books.subscribe_in_stripe(collection_method="send_invoice", days_until_due=90)
    books.move_to("2026-04-10")
    books.is_deaf = True
    books.in_stripe("POST", f"/v1/invoices/{books.sim.invoices()[0]['id']}/void")
    books.subscribe_in_stripe("late", "late", seats=3)
    books.move_to("2026-05-01T00:00:01Z")
    before = close_april(books)
    books.reconcile()
    assert april(books) == before
    [total] = roll_forward(books.engine, Between(**FIRST_OPEN_DAY)).totals
    assert table([total], ROLLED) == ["10.00 30.00 10.00 30.00 0.00 0.00"]
    assert table(tax_report(books.engine, Between(**FIRST_OPEN_DAY)).totals, "documents net") == [
        "2 20.00"
    ]
