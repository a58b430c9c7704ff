from decimal import Decimal

import pytest

from onerater.bank.readers import FILE_BYTES_MAX, read_statements
from onerater.errors import InvalidInputError, TooLargeError
from tests.bank.readers.files import booking, camt, entries, statement, transaction


@pytest.mark.parametrize("kind", ["052", "053", "054"])
def test_only_booked_entries_are_read_and_a_gap_in_the_balances_is_reported(kind):
    bookings = (
        booking("119.00", transaction()),
        booking("9", direction="DBIT", status="BOOK"),
        booking("5", status="PDNG"),
    )
    [read] = read_statements(camt(statement(*bookings, balances=(-10, 103)), kind=kind))
    assert [entry.amount for entry in read.entries] == [119, -9]
    assert (read.format, read.not_booked, read.unexplained) == (f"camt.{kind}", 1, 3)


def test_an_entry_carries_its_payer_references_and_booked_amount():
    more = (
        "<Refs><EndToEndId>NOTPROVIDED</EndToEndId></Refs><RmtInf><Strd><RfrdDocInf><Nb>INV-2</Nb>"
        "</RfrdDocInf><CdtrRefInf><Ref>RF712348231</Ref></CdtrRefInf></Strd></RmtInf>"
    )
    note = "<AddtlNtryInf>Less <!-- a comment -->fees</AddtlNtryInf>"
    [entry] = entries(
        camt(statement(booking("90.5", transaction(amount=100, more=more), more=note)))
    )
    assert (entry.amount, entry.counterparty, entry.details) == (Decimal("90.5"), "Acme", ())
    assert (entry.text, entry.end_to_end_id) == ("INV-1 Less fees", "")
    assert entry.references == ("RF712348231", "INV-2")


def test_a_batch_that_adds_up_is_split():
    parts = transaction("A", amount=100), transaction("B", amount=200)
    [entry] = entries(camt(statement(booking(300, *parts))))
    assert [(each.counterparty, each.amount) for each in entry.payments] == [("A", 100), ("B", 200)]


@pytest.mark.parametrize("second", [{"amount": 199}, {"amount": 200, "currency": "USD"}, {}])
def test_any_other_batch_stays_whole_and_keeps_its_texts(second):
    parts = transaction("A", "INV-1", 100), transaction("B", "INV-2", **second)
    [entry] = entries(camt(statement(booking(300, *parts))))
    assert (entry.payments, entry.text, entry.counterparty) == ((entry,), "INV-1 INV-2", "")


def test_reversals_and_returns_name_the_other_side_of_the_first_payment():
    reason = "<RtrInf><Rsn><Cd>AC04</Cd></Rsn></RtrInf>"
    reversal, returned = entries(
        camt(
            statement(
                booking(5, transaction(), direction="DBIT", more="<RvslInd>true</RvslInd>"),
                booking(7, transaction(more=reason)),
            )
        )
    )
    assert (reversal.amount, reversal.is_reversal, reversal.counterparty) == (-5, True, "Acme")
    assert (returned.amount, returned.is_return, returned.counterparty) == (7, True, "Payee")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (camt(statement(booking(1)))[:-30], "damaged"),
        (camt(statement(booking("NaN"))), "Line 1: 'NaN' is not an amount"),
        (camt(statement(booking(-1))), "not an amount"),
        (camt(statement(booking(1, direction=""))), "neither CRDT nor DBIT"),
        (camt(statement(booking(1))).replace(b"05-09", b"13-09"), "booking date"),
        (camt(statement(account="")), "no account"),
        (b'<!DOCTYPE d [<!ENTITY a "b">]>' + camt(statement(booking("&a;"))), "DOCTYPE"),
        (camt(statement(booking(1, transaction("M&uuml;ller")))), "'uuml' not defined, line 1"),
        (b"<Document><CstmrCdtTrfInitn/></Document>", "no statement"),
        (b"%PDF-1.7", "PDF"),
        (b"PK\x03\x04", "ZIP"),
        (b"Dear customer", "not a bank statement"),
        (b"", "empty"),
    ],
)
def test_what_is_not_a_sound_statement_is_refused_with_its_cause(data, message):
    with pytest.raises(InvalidInputError, match=message):
        read_statements(data)


def test_a_file_past_the_limit_is_refused():
    with pytest.raises(TooLargeError, match="50 MB"):
        read_statements(bytes(FILE_BYTES_MAX + 1))
