from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.errors import InvalidInputError, NotFoundError, RefusedError
from onerater.previews import confirming
from onerater.receivables.adjustments import WriteOff, write_off
from onerater.receivables.credit_notes import NewCreditNote, creditable_lines, issue_credit_note
from onerater.usage.corrections import replace_event
from tests.books import plan
from tests.receivables.desk import (
    ONE,
    TWO,
    credit,
    credit_note,
    foreign_invoice,
    invoice,
    pay,
    state,
)


@pytest.fixture
def taxed(books):
    books.catalog(tax="20")
    return books


def test_credits_line_by_line_give_back_exactly_the_tax_charged(taxed):
    assert invoice(taxed, "10.03", "10.03", "10.03").total == "36.11"
    notes = [credit_note(taxed, lines=[{"position": n}]) for n in (1, 2, 3)]
    assert [note.tax for note in notes] == ["-2.01", "-2.00", "-2.01"]
    assert [note.number for note in notes] == ["CN-000001", "CN-000002", "CN-000003"]
    assert state(taxed) == ("void", "0.00")
    with pytest.raises(RefusedError, match="Nothing is left"):
        credit_note(taxed)


def test_a_credit_reduces_what_is_due_first_as_previewed_and_at_the_old_rate(taxed):
    invoice(taxed, "30", "70")
    pay(taxed, "100", ONE)
    taxed.catalog(tax="7")
    request = NewCreditNote(amount="50")
    preview, _ = confirming.preview(taxed.engine, lambda e: issue_credit_note(e, ONE, request))
    assert (preview.invoice_due_after, preview.to_customer_credit) == ("0.00", "40.00")
    note = credit_note(taxed, amount="50")
    assert (note.total, note.lines, note.credits) == (preview.total, preview.lines, ONE)
    assert [line.amount for line in note.lines] == ["-30.00", "-20.00"]
    assert (state(taxed), credit(taxed)) == (("paid", "0.00"), "40.00")
    assert [line.creditable for line in creditable_lines(taxed.engine, ONE)] == ["0.00", "50.00"]


def test_a_gross_amount_is_met_to_the_cent_or_refused(taxed):
    invoice(taxed, "100")
    with pytest.raises(RefusedError, match="the nearest is"):
        credit_note(taxed, amount="0.03", includes_tax=True)
    assert credit_note(taxed, amount="15", includes_tax=True).total == "-15.00"


def test_no_credit_goes_beyond_its_invoice_or_line(taxed):
    invoice(taxed, "80", "10")
    for request, error, message in [
        ({"amount": "90.01"}, RefusedError, "Only 90.00 EUR"),
        ({"lines": [{"position": 2, "amount": "10.01"}]}, RefusedError, "Only 10.00 EUR"),
        ({"lines": [{"position": 2}, {"position": 2}]}, RefusedError, "Nothing is left"),
        ({"lines": [{"position": 4}]}, NotFoundError, "no line 4"),
        ({"amount": "1.001"}, InvalidInputError, "decimal places"),
    ]:
        with pytest.raises(error, match=message):
            credit_note(taxed, **request)
    assert credit_note(taxed).total == "-108.00"


def test_racing_credit_notes_credit_once(taxed):
    invoice(taxed, "100")
    with ThreadPoolExecutor(4) as pool:
        attempts = [pool.submit(credit_note, taxed) for _ in range(4)]
    assert sum(isinstance(each.exception(), RefusedError) for each in attempts) == 3
    assert taxed.totals() == ["120.00", "-120.00"]


def test_crediting_a_written_off_invoice_gives_the_customer_nothing(taxed):
    invoice(taxed, "100")
    write_off(taxed.engine, ONE, WriteOff())
    credit_note(taxed)
    assert (state(taxed), credit(taxed)) == (("void", "0.00"), "0.00")


def test_stripes_invoice_is_credited_in_stripe(taxed):
    foreign_invoice(taxed, "ABC-0001", "10")
    with pytest.raises(RefusedError, match="Stripe's dashboard"):
        credit_note(taxed, "ABC-0001")


@pytest.mark.parametrize("is_credited_first", [True, False])
def test_usage_is_given_back_once_whether_credited_or_corrected_first(books, is_credited_first):
    books.catalog(plan(seat_price=None, envelopes="0.01"))
    books.subscribe()
    books.use(5000, "2026-04-03T00:00:00Z")
    books.sweep("2026-05-01")
    if is_credited_first:
        assert credit_note(books).total == "-50.00"
    replace_event(books.engine, "acme", "e0001", {"value": 500}, "counted wrongly")
    books.sweep("2026-06-01")
    if not is_credited_first:
        assert credit_note(books).total == "-5.00"
    assert books.billed() == 0


@pytest.mark.parametrize("asked", [{}, {"amount": "85"}])
def test_a_whole_credit_covers_the_usage_although_another_line_is_negative(books, asked):
    books.catalog(plan(envelopes="0.01"))
    books.subscribe(seats=2)
    books.use(5000, "2026-04-03T00:00:00Z")
    books.sweep("2026-04-16")
    change_terms(books.engine, "acme-team", TermsChange(seats=3))
    books.sweep("2026-05-01")
    assert books.amounts()[1:] == ["30.00", "-10.00", "15.00", "50.00"]
    note = credit_note(books, TWO, **asked)
    replace_event(books.engine, "acme", "e0001", {"value": 0}, "counted wrongly")
    books.sweep("2026-06-01")
    assert books.totals() == ["20.00", "85.00", "-85.00", "30.00"]
    assert [line.amount for line in note.lines] == ["-30.00", "-5.00", "-50.00"]


@pytest.mark.parametrize("is_credited_first", [True, False])
def test_seats_are_given_back_once_whether_credited_or_cancelled_first(books, is_credited_first):
    books.catalog(plan(seat_price="30.00"))
    books.subscribe()
    books.sweep()
    books.move_to("2026-04-11")
    if is_credited_first:
        assert credit_note(books, amount="25").total == "-25.00"
    cancel_subscription(books.engine, "acme-team", Cancellation(when="now", credit_unused=True))
    books.sweep()
    if not is_credited_first:
        assert credit_note(books).total == "-10.00"
    assert books.billed() == 0


@pytest.mark.parametrize(("amount", "target"), [("-10.01", 1), ("-200", 2), ("-1", None)])
def test_the_schema_refuses_a_credit_beyond_the_invoice_or_a_line(taxed, amount, target):
    invoice(taxed, "10", "100")
    assert invoice(taxed, "1").number == TWO
    with (
        pytest.raises(psycopg.IntegrityError, match="must stay within"),
        taxed.engine.db.transaction() as connection,
    ):
        connection.execute(
            "INSERT INTO invoices (id, number, issuer, kind, customer, credits, issued_at,"
            " currency, line_count, subtotal, tax, total, buyer, amount_due, status) VALUES"
            " (99, 'CN-9', 'onerater', 'credit_note', 'acme', 1, now(), 'EUR', 1, %(a)s, 0, %(a)s,"
            " '{}', 0, 'paid')",
            {"a": amount},
        )
        connection.execute(
            "INSERT INTO invoice_lines (invoice, position, kind, rater, description, quantity,"
            " amount, adjusts_invoice, adjusts_position)"
            " VALUES (99, 1, 'adjustment', 'onerater', 'x', 1, %s, %s, %s)",
            [amount, target and 1, target],
        )
