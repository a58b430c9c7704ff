"""An invoice is credited, and then has to be billed again."""

import pytest

from onerater.audit.derived_findings import refresh_findings
from onerater.errors import RefusedError
from onerater.findings.listing import list_findings
from onerater.findings.store.findings import FindingFilter
from tests.corrections.shorthand import (
    assert_sound,
    cancel,
    correct,
    documents,
    metered,
    reissue,
    set_customer,
    set_seats,
)
from tests.corrections.test_reissue import FRENCH
from tests.receivables.desk import ONE, THREE, TWO, credit, credit_note, invoice, pay, state

BY_HAND = ("invoices", "create", "acme", "--currency", "EUR", "--description", "April")


def found(books):
    refresh_findings(books.engine)
    listed = list_findings(books.engine, FindingFilter(kind="billed_again_by_hand")).items
    return [x.remedy.rpartition(": ")[2] for x in listed]


def test_billing_it_by_hand_leads_to_a_reissue_which_stays_correctable(books, cli):
    metered(books, 40200, 10000)
    pay(books, "50", ONE)
    credit_note(books)
    set_customer(books, **FRENCH)
    refusal = cli(*BY_HAND, "--unit-price", "502", code=None)
    assert refusal.code and f"onerater invoices reissue {ONE}" in refusal.err
    shown = cli("invoices", "reissue", ONE, "--preview", "--json").json
    cli("invoices", "reissue", ONE, "--confirm", shown["confirmation"])
    assert state(books, TWO) == ("open", shown["invoice"]["amount_due"]) == ("open", "452.00")
    with pytest.raises(RefusedError, match=f"replaced by {TWO}"):
        reissue(books, ONE)
    correct(books, "e0001", 0)
    books.sweep("2026-06-01")
    assert documents(books)[1:] == [
        ("CN-000001", "-597.38", ONE),
        (TWO, "502.00", None),
        ("CN-000002", "-402.00", TWO),
    ]
    assert (state(books, TWO), credit(books), found(books)) == (("open", "50.00"), "0.00", [])
    assert_sound(books)


def test_an_earlier_credit_stays_given_and_reissued_seats_can_go_back(books):
    metered(books, 10000, seat_price="31.00")
    credit_note(books, TWO, lines=[{"position": 2, "amount": "20"}])
    credit_note(books, TWO)
    assert [x.amount for x in reissue(books, TWO).invoice.lines] == ["31.00", "80.00"]
    cancel(books, "2026-05-12")
    assert documents(books)[-1] == ("CN-000003", "-23.80", THREE)
    assert_sound(books)


@pytest.mark.parametrize(
    "change",
    [lambda books: correct(books, "e0001", 0), lambda books: set_seats(books, 2), cancel],
    ids=["usage", "seats", "end"],
)
def test_it_is_not_billed_again_once_the_credit_has_absorbed_a_change(books, change):
    metered(books, 10000, seat_price="31.00")
    credit_note(books, TWO)
    change(books)
    books.sweep("2026-06-01")
    with pytest.raises(RefusedError, match="no longer says what is owed"):
        reissue(books, TWO)
    assert invoice(books, "131").subtotal == "131.00"


def test_what_a_correction_gave_back_is_not_billed_again(books):
    metered(books, 10000)
    credit_note(books, amount="40")
    correct(books, "e0001", 0)
    books.sweep("2026-06-01")
    with pytest.raises(RefusedError, match="nothing is left to reissue"):
        reissue(books, ONE)


@pytest.mark.parametrize(
    ("credited", "amount"), [({}, "533"), ({"lines": [{"position": 2}]}, "502")]
)
def test_a_correction_that_cannot_reach_a_one_off_invoice_is_a_finding(
    books, cli, credited, amount
):
    metered(books, 40200, 10000, seat_price="31.00")
    credit_note(books, TWO, **credited)
    invoice(books, "5")
    cli(*BY_HAND, "--unit-price", amount, "--separate")
    correct(books, "e0001", 0)
    books.sweep("2026-06-01")
    assert found(books) == ["onerater invoices credit INV-000004 --amount 402.00"]
    credit_note(books, "INV-000004", amount="402")
    assert found(books) == []


def test_something_else_for_the_same_amount_is_marked_as_separate(books, api):
    metered(books, 10000)
    credit_note(books)
    lines = [{"description": "Workshop", "unit_price": "100"}]
    request = {"customer": "acme", "currency": "EUR", "lines": lines}
    assert api.post("/v1/invoices", json=request).status_code == 409
    assert api.post("/v1/invoices", json=request | {"separate": True}).status_code == 201
