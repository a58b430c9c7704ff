from datetime import date
from decimal import Decimal

import pytest
from pydantic import ValidationError

from onerater.bank.readers import CsvMapping, preview_csv, read_statements
from onerater.errors import InvalidInputError
from tests.bank.readers.files import entries

SIDES = {"amount_column": None, "debit_column": "out", "credit_column": "in"}
POSITIONS = {"date_column": 0, "text_columns": [1], "amount_column": 2}


def mapping(**changes):
    usual = {"date_column": "date", "amount_column": "amount", "text_columns": ["text"]}
    return CsvMapping(**{"account": "main", "currency": "EUR"} | usual | changes)


@pytest.mark.parametrize(
    ("content", "changes"),
    [
        ("Date,Text,Amount\n2026-01-31,a b,1234.5\n2026-02-01,c,-7\n", {}),
        ("From;31.01.2026;5\n\nDATE;TEXT;AMOUNT\n31.01.26;a b;1.234,50\n01.02.26;c;7-\n", {}),
        ("date,text,amount\n1/31/2026,a,1234.50 CR\n,b,\n2/1/2026,c,7 DR\nTotal,,1227.5\n", {}),
        ("Export\n31/01/2026;a b;1234,5\n01/02/2026;c;-7\n", POSITIONS),
        ("D;T;A\n31/01/2026;a b;1234,5\nD;T;A\n01/02/2026;c;-7\n", POSITIONS),
        ("date,text,out,in\n2026-01-31,a b,,1234.5\n2026-02-01,c,7,0.00\n", SIDES),
        ("date,text,out,in\n2026-01-31,a b,-,1234.5\n2026-02-01,c,-7,\n", SIDES),
        ("date,text,amount,x\n20260131,a b,1234.5,Bij\n20260201,c,7,af", {"direction_column": "x"}),
        (
            "date,text,amount,s\n,p,5,Pending\n2026-01-31,a b,1234.5,Posted\n2026-02-01,c,-7,\n",
            {"status_column": "s"},
        ),
        (
            "date,text,amount\n2026-01-30,Opening balance,99\n"
            "2026-01-31,a b,1234.5\n2026-02-01,c,-7\n",
            {},
        ),
    ],
)
def test_each_way_banks_write_two_payments_reads_the_same(content, changes):
    read = entries(content.encode(), mapping(**changes))
    assert [(entry.booking_date, entry.text, entry.amount) for entry in read] == [
        (date(2026, 1, 31), "a b", Decimal("1234.5")),
        (date(2026, 2, 1), "c", -7),
    ]


@pytest.mark.parametrize(
    ("content", "changes", "message"),
    [
        ("date,text,amount\n01/02/2026,a,5", {}, "Line 2.*ambiguous"),
        ("date,text,amount\n2026-01-31,a,1.234", {}, "Line 2.*ambiguous"),
        ("date,text,amount\n2026-01-31,a,1.234", {"decimal_mark": "."}, "not an amount of EUR"),
        ("date,text,amount\n2026-01-31,a,1,234.50", {}, "Line 2 has too many cells"),
        ("date,text,amount\n2026-01-31,a,", {}, "Line 2 has a date but no amount"),
        ("date,text,amount\n2026-01-31,a,5\n2026-01-31;b;6", {}, "Line 3 has a date but no amount"),
        ("date,text,amount\n2026-01-31;b;6\n2026-01-31,a,5", {}, "Line 2 has a date but no amount"),
        ("date,text,amount\n,a,5", {}, "Line 2.*not a date"),
        ("date,text,sum\n2026-01-31,a,5", {}, "'amount' is missing"),
        ("date,text,amount,amount\n2026-01-31,a,5,6", {}, "'amount' twice"),
        ("2026-01-30,a,4\ndate,text,amount\n2026-01-31,a,5", {}, "Line 1.*above the header"),
        ("date,text,out,in\n2026-01-31,a,5,6", SIDES, "both a debit and a credit"),
        ("date,text,out,in\n2026-01-31,a,5,\n2026-01-31,a,-5,", SIDES, "debits_are_negative"),
        ("date,text,amount,x\n2026-01-31,a,5,?", {"direction_column": "x"}, "which way"),
        ("date,text,amount,x\n2026-01-31,a,5,held", {"status_column": "x"}, "'held' is unknown"),
        ("date,text,amount,x\n2026-01-31,a,5,Euro", {"currency_column": "x"}, "currency code"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_cause(content, changes, message):
    with pytest.raises(InvalidInputError, match=message):
        read_statements(content.encode(), mapping(**changes))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["Müller", "é", "Søren Ågård", "Muñoz £5 €"])
def test_western_text_needs_no_encoding(name, encoding):
    data = f"date,text,amount\n2026-01-31,{name},5".encode(encoding)
    assert entries(data, mapping())[0].text == name


def test_an_encoding_that_is_named_is_the_only_one_tried():
    data = "date,text,amount\n2026-01-31,Łódź,5".encode("cp1250")
    assert entries(data, mapping(encoding="cp1250"))[0].text == "Łódź"
    with pytest.raises(InvalidInputError, match="not utf-8 text"):
        read_statements(data, mapping(encoding="utf-8"))


@pytest.mark.parametrize("step", [1, -1])
def test_a_running_balance_shows_a_missing_row_in_either_order(step):
    rows = ["2026-01-31,a,5,105", "2026-01-31,b,1,106", "2026-01-31,d,2,118"][::step]
    data = "\n".join(["date,text,amount,balance", *rows]).encode()
    [statement] = read_statements(data, mapping(balance_column="balance"))
    assert (statement.opening, statement.closing, statement.unexplained) == (100, 118, 10)


def test_identical_rows_are_two_and_keep_their_identity_in_a_resaved_file():
    first = entries(b"date,text,amount\n" + b"2026-01-31,a,119.00\n" * 2, mapping())
    again = entries(b"text;date;amount\nb;30.01.2026;1\n" + b"a;31.01.2026;119\n" * 2, mapping())
    assert [entry.occurrence for entry in first] == [1, 2]
    assert [entry.identity for entry in first] == [entry.identity for entry in again[1:]]


def test_the_suggested_mapping_survives_json_and_reads_the_file():
    data = (
        b"Konto;123\n\nValutadatum;Buchungstag;Beguenstigter/Zahlungspflichtiger;Verwendungszweck;"
        b"Betrag;Waehrung;Info\n01.02.26;31.01.26;Acme;INV-1;1.190,00;EUR;Umsatz gebucht\n"
        b"02.02.26;02.02.26;Acme;INV-2;5,00;EUR;Umsatz vorgemerkt\n"
    )
    preview = preview_csv(data)
    assert (preview.columns[1], preview.rows[0][2]) == ("Buchungstag", "Acme")
    saved = CsvMapping(account="main", **preview.suggested).model_dump_json()
    [entry] = entries(data, CsvMapping.model_validate_json(saved))
    assert (entry.booking_date.day, entry.amount, entry.currency) == (31, 1190, "EUR")
    assert (entry.counterparty, entry.text) == ("Acme", "INV-1")


def test_a_date_order_that_the_file_does_not_show_is_marked_as_a_guess():
    [doubt] = preview_csv(b"Date,Amount\n01/02/2026,5.00\n").unproven
    assert "day comes first in '01/02/2026'" in doubt


@pytest.mark.parametrize(
    "changes",
    [
        {"currency": None},
        {"currency": "EU"},
        {"amount_column": None},
        {"debit_column": 1},
        {"x": 1},
    ],
)
def test_an_unusable_mapping_is_refused(changes):
    with pytest.raises(ValidationError):
        mapping(**changes)


@pytest.mark.parametrize("footer", ["\n,Printed for you,,", ",Closing balance,,105", "Thank you"])
def test_a_footer_does_not_change_the_last_entry(footer):
    rows = "date,text,amount,balance\n2026-01-31,a,5,105\n"
    assert entries((rows + footer).encode(), mapping()) == entries(rows.encode(), mapping())


@pytest.mark.parametrize("rows", ["2026-01-31,DEBIT,-5\n2026-01-31,CHECK,-6", "2026-01-31,-,5"])
def test_a_direction_column_is_not_suggested_for_signed_amounts_or_from_dashes(rows):
    assert "direction_column" not in preview_csv(f"Date,Kind,Amount\n{rows}".encode()).suggested


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Amount Debit,Amount Credit", "5.00,"),
        ("Amount out,Amount in", "5.00,"),
        ("Betrag Soll,Betrag Haben", "5.00,"),
        ("Amount debit/credit", "-5.00"),
        ("Amount in EUR", "-5.00"),
        ("Type,Amount", "Withdrawal,5.00"),
    ],
)
def test_the_suggested_mapping_never_reads_money_out_as_money_in(header, cells):
    data = f"Date,Text,{header}\n2026-01-31,Refund,{cells}".encode()
    suggested = CsvMapping(**preview_csv(data).suggested | {"account": "main", "currency": "EUR"})
    assert [entry.amount for entry in entries(data, suggested)] == [-5]
