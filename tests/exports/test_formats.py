"""CSV, Beancount and Xero, and what holds for every format."""

import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import get_args

import pytest
from beancount import loader
from beancount.core.data import Transaction

from onerater.catalog.accounts import Account
from onerater.exports import xero
from onerater.exports.beancount import beancount_name
from onerater.exports.journal import ExportFormat
from onerater.exports.missing import find_missing_accounts
from onerater.exports.presets import preset_rules
from onerater.subscriptions.customers import update_customer
from tests.currencies.shorthand import rate, worth
from tests.exports.shorthand import (
    NASTY,
    SKR03,
    bill_april,
    by_account,
    chart,
    close,
    export,
    files,
    sums,
    table,
)
from tests.receivables.desk import ONE, credit_note, invoice, pay

FORMATS = get_args(ExportFormat)


def test_csv_needs_no_configuration_and_is_the_journal(books):
    content, result = export(bill_april(books))
    rows = table(content)
    assert (result.file_name, result.warnings) == ("journal_2026-04-01_2026-04-30.csv", [])
    assert list(rows[0])[:6] == ["date", "entry", "account", "debit", "credit", "currency"]
    shown = ("account", "debit", "credit", "product", "tax_percent", "debtor_number")
    assert [[r[name] for name in shown] for r in rows if r["entry"] == rows[0]["entry"]] == [
        ["receivables", "100.00", "0.00", "plan:team", "19", "10001"],
        ["deferred_revenue", "0.00", "100.00", "plan:team", "19", "10001"],
        ["receivables", "19.00", "0.00", "", "19", "10001"],
        ["tax", "0.00", "19.00", "", "19", "10001"],
    ]
    moves = [(r, Decimal(r["debit"]) - Decimal(r["credit"])) for r in rows]
    assert sums(((row["entry"], row["currency"]), amount) for row, amount in moves) == {}
    in_dollars = sums((row["account"], amount) for row, amount in moves if row["currency"] == "USD")
    assert in_dollars == {"bank": 1000, "revenue": -1000}
    assert by_account(books) == sums(worth(books, "2026-04-01", "2026-04-30").items())
    assert by_account(books)["exchange_gains"] == -200


def test_text_stays_text(books):
    chart(books)
    books.customer("@a,b", name=NASTY)
    invoice(books, "10", customer="@a,b")
    row = table(export(books)[0])[0]
    assert (row["customer"], row["customer_name"]) == ("'@a,b", f"'{NASTY}")
    entries, errors, _ = loader.load_string(export(books, "beancount")[0].decode())
    assert (errors, entries[-1].payee) == ([], NASTY.replace("\n", " "))


def test_bean_check_accepts_several_currencies(books, tmp_path):
    bill_april(books, '[books.accounts]\nbank = "Assets:Bank:Giro"\nrevenue = "8400 erlöse"')
    invoice(books, "5000", customer="yank", currency="JPY")
    invoice(books, "100.00")
    rate(books, "1.25", "2026-05-20")
    pay(books, "150.00", books.invoices()[-1].number, currency="USD", settles="119.00")
    content, _ = export(books, "beancount", last_day="2026-05-31")
    (path := tmp_path / "journal.beancount").write_bytes(content)
    checked = subprocess.run(
        [Path(sys.executable).with_name("bean-check"), "--no-cache", path], capture_output=True
    )
    assert (checked.returncode, checked.stdout, checked.stderr) == (0, b"", b"")
    entries = [e for e in loader.load_string(content.decode())[0] if isinstance(e, Transaction)]
    postings = [posting for entry in entries for posting in entry.postings]
    held = sums(((p.account, p.units.currency), p.units.number) for p in postings)
    assert held["Assets:Bank:Giro", "USD"] == 1000
    assert held["Assets:Bank:Giro", "EUR"] == 119 + 120
    assert held["Income:Revenue:8400-erl-se", "JPY"] == -5000
    valued = [(p.account, p.meta.get("accounting-amount", p.units)) for p in postings]
    in_euros = sums((account, each.number) for account, each in valued if each.currency == "EUR")
    assert in_euros["Income:ExchangeGains"] == -201


def test_every_account_has_a_name_in_beancount_and_a_number_in_each_preset():
    names = get_args(Account)
    assert len({beancount_name(name, name) for name in names}) == len(names)
    for preset in ("skr03", "skr04", "xero"):
        assert not any(preset_rules(preset, name, 4)[-1].conditions for name in names)


def test_xero_gets_a_journal_for_each_month_that_adds_no_tax(books, monkeypatch):
    content, result = export(bill_april(books), "xero", last_day="2026-05-20")
    assert content.startswith(b"*Narration,*Date,Description,*AccountCode,*TaxRate,*Amount,")
    rows = table(content)
    assert sums(((r["*Narration"], r["*Date"]), r["*Amount"]) for r in rows) == {}
    assert {r["*Date"] for r in rows} == {"30 Apr 2026", "20 May 2026"}
    assert ({r["*TaxRate"] for r in rows}, result.warnings) == ({"Tax Exempt"}, [])
    assert {r["*AccountCode"]: r["*Amount"] for r in rows if "Apr" in r["*Date"]} == {
        "200": "-1015.00",
        "820": "-19.00",
        "OR100": "150.00",
        "OR110": "1119.00",
        "OR150": "15.00",
        "OR200": "-50.00",
        "OR400": "-200.00",
    }
    monkeypatch.setattr(xero, "LINES_MAX", 8)
    parts = files(export(books, "xero", last_day="2026-05-20")[0])
    assert [row for part in parts.values() for row in table(part)] == rows
    assert [len({row["*Date"] for row in table(part)}) for part in parts.values()] == [1, 1]


def test_an_account_that_xero_refuses_is_named(books):
    chart(books, '[books]\nchart = "xero"\naccounts.receivables = 610\nxero.tax_rate = "No VAT"')
    invoice(books, "10")
    content, result = export(books, "xero")
    assert {row["*TaxRate"] for row in table(content)} == {"No VAT"}
    assert "books.accounts.receivables: 610 is a bank or system account" in result.warnings[0]


def test_a_missing_rate_is_named_and_its_value_comes_once(books):
    chart(books, SKR03)
    invoice(books, "100.00")
    invoice(books, "1000.00", currency="USD")
    for format in FORMATS:
        content, result = export(books, format)
        assert "USD from 2026-04-01 to 2026-04-01 have no amount in EUR" in result.warnings[-1]
        assert result.is_complete == (b"1000.00" in content) == (format in ("csv", "beancount"))
        assert b"119" in content or result.is_complete
    close(books, "2026-04-30")
    books.move_to("2026-05-05")
    rate(books, "1.25", "2026-04-01")
    may = {"first_day": "2026-05-01", "last_day": "2026-05-31"}
    assert by_account(books, **may) == {"1400": 952, "8400": -800, "1776": -152}
    assert b'952,00;"S";"EUR";;;"";10001;8400;"";0105' in export(books, "datev", **may)[0]


def test_a_missing_account_is_named_and_stops_nothing_else(books):
    chart(books, "[books.accounts]\nreceivables = 1400\nrevenue = 8400\ntax = 1776")
    invoice(books, "100.00")
    pay(books, "119.00", ONE)
    missing = "The chart has no account for bank, or not for all of it: add books.accounts.bank."
    assert by_account(books) == {"bank": 119, "8400": -100, "1776": -19}
    assert export(books)[1].warnings == [missing]
    content, result = export(books, "datev")
    assert (content.count(b"\r\n"), result.is_complete) == (3, False)
    assert missing in result.warnings
    with books.engine.db.connection() as connection:
        assert find_missing_accounts(connection, date(2026, 4, 1), date(2026, 4, 30)) == [missing]


def test_closed_days_export_the_same_bytes_whatever_happens_later(books):
    bill_april(books, SKR03)
    close(books, "2026-04-30")
    before = [export(books, format)[0] for format in FORMATS]
    books.move_to("2026-06-20")
    chart(books, '[books]\nchart = "skr04"\ndatev.fiscal_year_first_month = 7')
    for number in (20001, 20002):
        update_customer(books.engine, "acme", {"name": "Renamed", "debtor_number": number})
    rate(books, "3", "2026-04-28")
    pay(books, "150.00", "INV-000002", date="2026-04-29")
    credit_note(books, ONE, amount="10.00")
    books.sweep()
    close(books, "2026-05-31")
    update_customer(books.engine, "acme", {"debtor_number": 20003})
    assert [export(books, format)[0] for format in FORMATS] == before

    def acme(**query):
        rows = table(export(books, last_day="2026-06-30", **query)[0])
        owed = [r for r in rows if (r["customer"], r["default_account"]) == ("acme", "receivables")]
        return {(row["date"][:7], row["account"], row["debtor_number"]) for row in owed}

    may, june = ("2026-05", "1200", "20002"), ("2026-06", "1200", "20003")
    assert acme() == {("2026-04", "1400", "10001"), may, june}
    assert {each[1:] for each in acme(latest_chart=True)} == {june[1:]}
    close(books, "2026-04-20", "reopen")
    close(books, "2026-04-30")
    assert acme() == {("2026-04", "1400", "10001")} | {
        (month, *june[1:]) for month in ("2026-04", "2026-05", "2026-06")
    }


@pytest.mark.parametrize("format", FORMATS)
def test_empty_books_export_a_file_without_entries(books, format):
    content, result = export(books, format)
    assert (result.files, result.is_complete) == (1, True)
    assert 1 <= content.count(b"\n") <= 2
