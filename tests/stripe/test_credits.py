"""Stripe's payments, credit notes, refunds and balance, mirrored in the ledger."""

import pytest

from tests.stripe_books import either_way


def ledger(books):
    rows = books.sql("SELECT kind, sum(amount) FROM ledger_entries GROUP BY 1")
    return {kind: amount for kind, amount in rows if amount}


def credit(books):
    return books.sql("SELECT coalesce(sum(balance), 0) AS sum FROM customer_credits")[0].sum


def renewal_with_usage(books, card="good"):
    """50.00 of April's usage, on the invoice of 1 May."""
    customer = books.sim.subscription(books.subscribe_in_stripe())["customer"]
    books.sim.set_card(customer, card)
    books.use(5000, "2026-04-01", id="wrong")
    books.move_to("2026-05-02")
    return books.sim.invoices()[-1]


def correct_to_500(books):
    books.void("wrong")
    books.use(500, "2026-04-01")
    books.move_to("2026-06-02")


@either_way
def test_a_correction_is_credited_once_and_the_rest_kept_in_stripes_balance(books):
    renewal_with_usage(books)
    correct_to_500(books)
    assert (books.totals(), credit(books)) == (["10.00", "60.00", "-45.00", "10.00"], 35)
    books.move_to("2026-07-02")
    assert (credit(books), ledger(books)) == (25, {"payment": -70, "credit_note": -45})
    books.assert_sound()


@either_way
@pytest.mark.parametrize("way", ["refund_amount", "credit_amount", "out_of_band_amount"])
def test_a_credit_note_on_a_usage_line_is_not_given_again(books, way):
    invoice = renewal_with_usage(books)
    line = invoice["lines"]["data"][-1]["id"]
    lines = [{"type": "invoice_line_item", "invoice_line_item": line, "amount": 4000}]
    books.in_stripe("POST", "/v1/credit_notes", invoice=invoice["id"], lines=lines, **{way: 4000})
    is_kept = way == "credit_amount"
    assert credit(books) == (40 if is_kept else 0)
    assert ledger(books) == {"payment": -70, "credit_note": -40} | (
        {} if is_kept else {"refund": 40}
    )
    correct_to_500(books)
    assert books.usage_in_stripe() == ["50.00", "-5.00"]
    books.assert_sound()


@either_way
def test_a_credit_note_reduces_what_is_due_until_it_is_voided(books):
    invoice = renewal_with_usage(books, "declining")
    note = books.in_stripe("POST", "/v1/credit_notes", invoice=invoice["id"], amount=1500)
    assert books.invoices()[1].amount_due == "45.00"
    books.assert_sound()
    books.in_stripe("POST", f"/v1/credit_notes/{note['id']}/void")
    assert [(i.amount_due, i.status) for i in books.invoices()[1:]] == [
        ("60.00", "open"),
        ("0.00", "void"),
    ]
    books.assert_sound()


def test_an_uncollectible_invoice_is_written_off_until_it_is_paid(books):
    invoice = renewal_with_usage(books, "declining")
    books.in_stripe("POST", f"/v1/invoices/{invoice['id']}/mark_uncollectible")
    assert ledger(books) == {"payment": -10, "write_off": -60}
    books.assert_sound()
    books.in_stripe("POST", f"/v1/invoices/{invoice['id']}/pay", paid_out_of_band=True)
    assert (ledger(books), books.invoices()[1].status) == ({"payment": -70}, "paid")


@either_way
def test_a_refund_without_a_credit_note_leaves_the_invoice_paid(books):
    renewal_with_usage(books)
    charge = books.sim.request("GET", "/v1/charges")["data"][0]
    books.in_stripe("POST", "/v1/refunds", charge=charge["id"], amount=2000)
    assert ledger(books) == {"payment": -70, "refund": 20, "write_off": -20}
    assert books.invoices()[1].amount_due == "0.00"
    books.assert_sound()


def test_a_total_under_stripes_minimum_is_carried_in_its_balance(books):
    stripe_id = books.subscribe_in_stripe()
    books.use(30, "2026-04-01")
    books.move_to("2026-04-10")
    books.cancel_in_stripe(stripe_id)
    books.work()
    final = books.invoices()[-1]
    assert (final.total, final.status, final.amount_due) == ("0.30", "paid", "0.00")
    assert (str(credit(books)), ledger(books)) == ("-0.30", {"payment": -10})
    books.assert_sound()


def test_credit_granted_by_hand_is_found_by_reconciling(books):
    customer = books.sim.subscription(books.subscribe_in_stripe())["customer"]
    books.in_stripe("POST", f"/v1/customers/{customer}", balance=-2500)
    books.move_to("2026-05-02")
    assert (books.reconcile().credits, credit(books)) == (1, 15)
    books.assert_sound()
