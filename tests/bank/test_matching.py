import psycopg
import pytest
from psycopg.types.json import Jsonb

from onerater.bank.matching import Ignore, Match, ignore_entries, match_entry, undo_entry
from onerater.bank.suggestions import suggest
from onerater.errors import RefusedError
from onerater.invoices.numbering import payment_reference
from onerater.receivables.payments import NewRefund, PaymentUndo, record_refund, undo_payment
from tests.bank.readers.files import booking, transaction
from tests.receivables.desk import (
    ONE,
    THREE,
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

PAID, OPEN = ("paid", "0.00"), ("open", "100.00")
ACME = "Acme Widgets"


@pytest.fixture(autouse=True)
def first_invoice(books):
    books.catalog()
    books.customer(name="Acme Widgets GmbH")
    invoice(books, "100")
    books.move_to("2026-05-20")


def best(books, entry):
    return suggest(books.engine, entry)[0]


def test_a_reference_in_lower_case_spaced_and_broken_is_matched(books):
    reference = payment_reference(ONE).lower()
    receive(
        books, transfer("100", f"{reference[:4]} {reference[4:9]}</Ustrd><Ustrd>{reference[9:]}")
    )
    assert (state(books), entries(books)[0].invoices) == (PAID, [ONE])


def test_an_imported_invoice_is_matched_by_its_own_number_or_reference(books):
    foreign_invoice(books, "R/2025/77", "10", issuer="onerater")
    foreign_invoice(books, "78", "10", issuer="onerater", reference="210000000003139471")
    receive(books, transfer("10", "r 2025-77"), transfer("10", "21 00000 00003 139471"))
    assert [entry.invoices for entry in entries(books)] == [["R/2025/77"], ["78"]]


@pytest.mark.parametrize("per_batch", [1, 10])
def test_a_long_file_is_matched_as_a_short_one_is(books, monkeypatch, per_batch):
    monkeypatch.setattr("onerater.bank.automatic._ENTRIES_PER_BATCH", per_batch)
    receive(
        books,
        transfer("60", ONE, ACME),
        transfer("60", f"{ONE} again", ACME),
        transfer("5", "Hello"),
    )
    assert [[share.amount for share in entry.allocations] for entry in entries(books)] == [
        ["60.00"],
        ["40.00", "20.00"],
        [],
    ]


def test_a_batch_with_details_is_several_payments(books):
    invoice(books, "200")
    receive(books, booking("300", transaction("A", ONE, "100"), transaction("B", TWO, "200")))
    assert [(e.amount, e.invoices) for e in entries(books)] == [
        ("100.00", [ONE]),
        ("200.00", [TWO]),
    ]


def test_one_transfer_for_the_sum_pays_three_invoices_and_a_smaller_one_waits(books):
    invoice(books, "20"), invoice(books, "3")
    text = f"{ONE}, {TWO} {THREE}"
    receive(books, transfer("120", text), transfer("123", text))
    assert [entry.invoices for entry in entries(books)] == [[], [ONE, TWO, THREE]]
    assert {state(books, number) for number in (ONE, TWO, THREE)} == {PAID}


@pytest.mark.parametrize("rest", [", 2 and 3", " 000002 000003", "+000002 + 000003"])
def test_a_list_that_spells_out_only_its_first_invoice_does_not_become_credit(books, rest):
    invoice(books, "20"), invoice(books, "3")
    receive(books, transfer("123", ONE + rest))
    assert (entries(books)[0].state, credit(books)) == ("unmatched", "0.00")
    assert match_entry(books.engine, 1, best(books, 1).match).invoices == [ONE, TWO, THREE]


def test_a_shortfall_stays_due(books):
    receive(books, transfer("85", ONE, ACME))
    assert state(books) == ("open", "15.00")


def test_a_surplus_and_a_second_payment_are_credit_on_the_next_invoice(books):
    receive(books, transfer("115", ONE, ACME))
    assert invoice(books, "100").amount_due == "85.00"
    receive(books, transfer("100", ONE, ACME, day="2026-05-15"))
    assert credit(books) == "100.00"


def test_the_wrong_currency_is_never_matched(books):
    invoice(books, "100", currency="USD")
    receive(books, transfer("100", TWO))
    assert (entries(books)[0].state, state(books, TWO)) == ("unmatched", OPEN)
    assert "in USD" in entries(books)[0].note


def test_a_reversal_reopens_the_invoice_and_what_the_surplus_paid_until_undone(books):
    receive(books, transfer("115", ONE, ACME))
    invoice(books, "15")
    receive(books, reversal("115", ONE))
    assert (state(books), state(books, TWO)) == (OPEN, ("open", "15.00"))
    with pytest.raises(RefusedError, match="undo that first"):
        undo_entry(books.engine, 1)
    undo_entry(books.engine, 2)
    assert (state(books), credit(books)) == (PAID, "15.00")
    match_entry(books.engine, 2, best(books, 2).match)
    assert (state(books), credit(books)) == (OPEN, "0.00")


def test_a_payment_made_again_after_a_reversal_in_one_file_pays_the_invoice(books):
    receive(
        books, transfer("100", ONE, day="2026-05-14"), reversal("100", ONE), transfer("100", ONE)
    )
    assert (state(books), credit(books)) == (PAID, "0.00")
    assert [entry.invoices for entry in entries(books)] == [[], [], [ONE]]


def test_a_reversal_that_names_nothing_waits_and_one_of_an_unplaced_entry_cancels_it(books):
    receive(books, transfer("100", ONE), transfer("7", "oops"))
    receive(books, reversal("100", "storno"), reversal("7", "oops"))
    assert [entry.state for entry in entries(books)] == [
        "matched",
        "ignored",
        "unmatched",
        "ignored",
    ]
    assert best(books, 3).kind == "reversal"


def test_a_reversal_imported_before_its_payment_still_takes_it_back(books):
    receive(books, reversal("100", ONE))
    receive(books, transfer("100", ONE))
    assert (state(books), [entry.state for entry in entries(books)]) == (
        OPEN,
        ["returned", "matched"],
    )
    undo_entry(books.engine, 1)
    receive(books, transfer("100", "something else", day="2026-05-10"))
    assert state(books) == PAID


def test_a_payment_recorded_by_hand_is_linked_and_not_counted_twice(books):
    payment = pay(books, "100", ONE, date="2026-05-08")
    receive(books, transfer("100", ONE), transfer("99", "other"))
    assert (entries(books)[0].state, credit(books)) == ("unmatched", "0.00")
    with pytest.raises(RefusedError, match=r"is 100\.00 EUR"):
        match_entry(books.engine, 2, Match(payment=payment.id))
    assert match_entry(books.engine, 1, best(books, 1).match).payment == payment.id
    assert undo_entry(books.engine, 1).state == "unmatched"
    assert (state(books), credit(books)) == (PAID, "0.00")


def test_the_reversal_of_a_payment_recorded_by_hand_is_not_passed_over(books):
    pay(books, "100", ONE, date="2026-05-08")
    assert receive(books, transfer("100", ONE), reversal("100", ONE)).unmatched == 2
    for entry in (1, 2):
        match_entry(books.engine, entry, best(books, entry).match)
    assert state(books) == OPEN


def test_a_refund_is_linked_or_recorded_from_its_entry(books):
    receive(books, transfer("130", ONE, ACME))
    record_refund(books.engine, NewRefund(customer="acme", amount="10"))
    receive(books, *(transfer(amount, "back", direction="DBIT") for amount in ("10", "20")))
    match_entry(books.engine, 2, best(books, 2).match)
    match_entry(books.engine, 3, Match(customer="acme"))
    assert credit(books) == "0.00"


def test_a_transfer_that_names_stripes_invoice_is_a_finding_until_dealt_with(books):
    foreign_invoice(books, "7F3A9C21-0004", "50")
    assert receive(books, transfer("50", "7f3a9c21 0004")).findings == 1
    assert state(books, "7F3A9C21-0004") == ("open", "50.00")
    open_findings = "SELECT kind, amount FROM findings WHERE cleared_at IS NULL"
    assert books.sql(open_findings) == [("transfer_names_stripe_invoice", 50)]
    with pytest.raises(RefusedError, match="Stripe's"):
        match_entry(books.engine, 1, Match(invoices=["7F3A9C21-0004"]))
    ignore_entries(books.engine, Ignore(entries=[1]))
    assert books.sql(open_findings) == []


def test_a_match_is_made_once_and_undone_from_either_side(books):
    receive(books, transfer("100", "thanks"))
    entry = match_entry(books.engine, 1, Match(invoices=[ONE]))
    with pytest.raises(RefusedError, match="matched already"):
        match_entry(books.engine, 1, Match(invoices=[ONE]))
    for change in ("DELETE FROM bank_entries", "UPDATE bank_entries SET amount = 1"):
        with pytest.raises(psycopg.IntegrityError):
            books.sql(change)
    undo_payment(books.engine, entry.payment, PaymentUndo())
    assert (entries(books)[0].state, state(books)) == ("unmatched", OPEN)
    match_entry(books.engine, 1, Match(invoices=[ONE]))
    assert (undo_entry(books.engine, 1).invoices, state(books)) == ([], OPEN)


@pytest.mark.parametrize(
    ("booked", "numbers", "reason"),
    [
        (transfer("100", "May", "ACME WIDGETS G.M.B.H."), [ONE], "name is that of Acme"),
        (transfer("98", "May", "Acme Widg"), [ONE], "2.00 short"),
        (transfer("100", "inv 1"), [ONE], f"digits of {ONE}"),
        (transfer("100", "INV-000010", "Acme"), [ONE], "one slip"),
        (transfer("125", "May", "Acme Widgets"), [ONE, THREE], "sum of 2 open invoices"),
        (transfer("25", "May"), [THREE], "what is unpaid"),
    ],
    ids=["name", "short", "digits", "slip", "sum", "amount"],
)
def test_suggestions_are_ranked_with_reasons(books, booked, numbers, reason):
    invoice(books, "100", customer="bolt"), invoice(books, "25")
    assert receive(books, booked).unmatched == 1
    suggestion = best(books, 1)
    assert reason in "; ".join(suggestion.reasons)
    assert match_entry(books.engine, 1, suggestion.match).invoices == numbers
    assert suggest(books.engine, 1) == []


@pytest.mark.parametrize("changed", ["fingerprint", "payment"])
def test_the_schema_refuses_an_entry_or_its_payment_twice(books, changed):
    receive(books, transfer("100", ONE))
    differences = {"fingerprint": "other"} if changed == "fingerprint" else {"payment": None}
    state = "matched" if changed == "fingerprint" else "unmatched"
    with pytest.raises(psycopg.errors.UniqueViolation):
        books.sql(
            "INSERT INTO bank_entries OVERRIDING USER VALUE"
            " SELECT (jsonb_populate_record(b, %s)).* FROM bank_entries b",
            [Jsonb(differences | {"state": state})],
        )


def test_a_payers_account_is_remembered(books):
    invoice(books, "100", customer="bolt"), invoice(books, "100", customer="bolt")
    iban = "DE89370400440532013000"
    receive(books, transfer("100", TWO, iban=iban), transfer("100", "again", iban=iban))
    assert [each.number for each in best(books, 2).invoices] == [THREE]
