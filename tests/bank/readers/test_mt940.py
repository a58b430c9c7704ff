from datetime import date
from decimal import Decimal

import pytest

from onerater.bank.readers import read_statements
from onerater.errors import InvalidInputError
from tests.bank.readers.files import ACCOUNT, entries, mt940

CREDIT = ":61:2605090509C119,00NTRFNONREF\n"
IBAN = "NL91ABNA0417164300"


@pytest.mark.parametrize(
    ("line", "amount", "day", "is_reversal"),
    [
        ("260509D9,N192NONREF", "-9", date(2026, 5, 9), False),
        ("2605080509RCR5,5NRTINONREF", "-5.5", date(2026, 5, 9), True),
        ("260509    RD5NTRFNONREF", "5", date(2026, 5, 9), True),
        ("2601011230C12.50NTRFNONREF", "12.5", date(2025, 12, 30), False),
        ("2602300227D1,NCHGA-REFERENCE-PAST-THE-LIMIT//B1", "-1", date(2026, 2, 27), False),
    ],
)
def test_statement_lines(line, amount, day, is_reversal):
    [entry] = entries(mt940(f":61:{line}"))
    assert (entry.amount, entry.booking_date) == (Decimal(amount), day)
    assert entry.is_reversal is is_reversal


@pytest.mark.parametrize(
    "note",
    [
        f":86:166?00GUTSCHRIFT?20SVWZ+Our order, inv. INV-00?2\n10001?31{IBAN}?32Ac\nme",
        f":86:020\n:86:020~00PRZELEW~20INV-000001\n~32Acme~38{IBAN}",
        f":86:/EREF/E1//CNTP/{IBAN}/ABNANL2A/Acme///REMI/USTD//INV-0\n00001/",
        f":86:/TRTP/SEPA OVERBOEKING/IBAN/{IBAN}/NAME/Acme/REMI/INV-000001/EREF/NOTPROVIDED",
        f":86:/IBAN/{IBAN}/NAME/Acme/ADDR/1 High Street/RFB/INV-000001",
        f"{IBAN}\n:86:/ORDP//NAME/Acme/REMI/INV-000001",
        f":86:{'Thanks ' * 8}for INV-0\n00001\nREK: {IBAN}/NAAM: Acme",
    ],
)
def test_payer_and_wrapped_reference_are_found_in_each_dialect(note):
    [entry] = entries(mt940(CREDIT + note))
    assert (entry.counterparty, entry.counterparty_iban) == ("Acme", IBAN)
    assert "INV-000001" in entry.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_names_survive_the_encodings_banks_send(encoding):
    data = mt940(CREDIT + ":86:166?20Miete?32Müller Straßenbau").decode().encode(encoding)
    assert entries(data)[0].counterparty == "Müller Straßenbau"


def test_envelopes_wrapped_times_and_closing_notes_are_not_mistaken_for_entries_or_their_text():
    body = mt940(CREDIT + ":86:Paid at 10\n:20:15", after=":64:C260509EUR119,\n:86:/SUM/1/\n")
    body = body.replace(ACCOUNT.encode(), f"/{ACCOUNT} EUR".encode()).replace(b"\n", b"\r\n")
    [statement] = read_statements(b"\x01{1:F01BANK}{2:I940BANK}{4:" + body + b"}\x03")
    assert (statement.account, statement.unexplained) == (ACCOUNT, 0)
    assert [entry.text for entry in statement.entries] == ["Paid at 10 :20:15"]


@pytest.mark.parametrize("note", [":86:159?00RETOURE?20EREF+1", ":86:/RTRN/MS03//EREF/1/"])
def test_returns_are_marked(note):
    assert entries(mt940(CREDIT + note))[0].is_return


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (mt940(CREDIT).partition(b",00")[0], "line 4 has no closing balance"),
        (mt940(":61:260509C1.234,50NTRF"), "Line 5"),
        (mt940(":61:260509C1 234,50NTRF"), "Line 5"),
        (mt940(":61:261309C1,NTRF"), "Line 5"),
        (mt940(CREDIT, opening="x"), "Line 4.*not a balance"),
        (mt940(CREDIT).replace(b":60F:", b":34F:"), "MT942"),
    ],
)
def test_a_damaged_statement_is_refused_with_its_line(data, message):
    with pytest.raises(InvalidInputError, match=message):
        read_statements(data)


def test_at_signs_may_stand_for_line_ends():
    data = mt940(CREDIT + ":86:INV-1")
    assert read_statements(data.replace(b"\n", b"@@")) == read_statements(data)
