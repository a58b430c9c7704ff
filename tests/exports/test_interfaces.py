"""The export and the trial balance by command, API and console."""

import json

import pytest

from onerater.console.pages import journal as journal_page
from tests.console.visitor import Visitor
from tests.currencies.shorthand import rate
from tests.exports.shorthand import APRIL, SKR03, bill_april, by_account, chart, close, export, sums
from tests.receivables.desk import invoice, pay

DAYS = ("--from", "2026-04-01", "--to", "2026-04-30")


@pytest.fixture
def books(books):
    return bill_april(books, SKR03)


def test_by_command(books, cli, tmp_path):
    assert cli("journal", "export", *DAYS).out.encode() == export(books)[0]
    (folder := tmp_path / "adviser").mkdir()
    cli("journal", "export", *DAYS, "--format", "DATEV", "-o", folder)
    [file] = folder.iterdir()
    assert (file.name[:5], file.read_bytes()) == ("EXTF_", export(books, "datev")[0])
    assert "format" in cli("journal", "export", "--format", "sap", "-o", file, code=2).err
    balances = [line.split() for line in cli("journal", "balance", *DAYS).out.splitlines()]
    assert ["8336", "revenue", "0.00", "50.00", "200.00", "-150.00"] in balances
    invoice(books, "100", currency="GBP")
    short = cli("journal", "export", "--format", "xero", "-o", file, code=1)
    assert "left out" in short.err and "GBP" in short.err
    assert (list(folder.iterdir()), file.read_text()[:10]) == ([file], "*Narration")


def test_by_api(books, api):
    reply = api.get("/v1/journal/export", params=APRIL | {"format": "datev"})
    assert reply.content == export(books, "datev")[0]
    assert reply.headers["content-type"] == "text/csv; charset=windows-1252"
    assert (reply.headers["export-complete"], reply.headers["export-warnings"]) == ("true", "[]")
    assert "EXTF_Buchungsstapel" in reply.headers["content-disposition"]
    may = api.get("/v1/journal/trial-balance").json()
    rows = {row["account"]: list(row.values())[:4] for row in may["rows"]}
    assert rows["1400"] == ["150.00", "154.70", "0.00", "304.70"]
    assert rows["0990"] == ["-50.00", "50.00", "100.00", "-100.00"]
    assert list(may["total"].values()) == ["0.00", "219.70", "219.70", "0.00"]
    invoice(books, "100", currency="GBP")
    short = api.get("/v1/journal/export", params={"format": "datev"}).headers
    assert short["export-complete"] == "false"
    assert "GBP" in json.loads(short["export-warnings"])[1]


def test_the_console_pages_through_whole_entries(books, monkeypatch):
    monkeypatch.setattr(journal_page, "PAGE_SIZE", 3)
    close(books, "2026-04-30")
    visitor = Visitor(books.engine).join()

    def numbers(**which):
        shown, found = visitor.open("/journal", first_day="2026-04-01", **which), []
        while True:
            found += [int(part.split()[0]) for part in shown.text.split("No. ")[1:]]
            if "Next page" not in shown.text:
                return found
            shown = visitor.follow(shown.link("Next page"))

    query = "SELECT entry FROM journal WHERE date <= '2026-05-20' AND position = 1 AND {}"
    for which, condition in (
        ({}, "true"),
        ({"customer": "belle"}, "customer = 'belle'"),
        ({"account": "bank"}, "kind = 'payment'"),
    ):
        expected = books.sql(query.format(condition) + " ORDER BY date, entry")
        assert numbers(**which) == [entry for (entry,) in expected] != []


def test_the_console_says_what_an_export_lacks_before_sending_it(books):
    chart(books)
    close(books, "2026-04-30")
    chart(books, SKR03)
    visitor = Visitor(books.engine).join(role="read_only")
    shown = visitor.follow(visitor.open("/journal", **APRIL).link("Export DATEV"))
    assert "set adviser and client" in shown.text
    assert visitor.http.get(shown.link("Download")).content == export(books, "datev")[0]
    assert b";29098;55003;" in visitor.http.get(shown.link("Use the latest chart")).content


def test_looking_at_the_journal_does_not_fix_yesterdays_rate_for_today(books, api):
    rate(books, "2", "2026-05-19")
    pay(books, "100.00", invoice(books, "100", customer="yank", currency="USD").number)
    assert "USD" in api.get("/v1/journal/trial-balance").json()["warnings"][0]
    assert "No rate" in Visitor(books.engine).join().open("/journal").text
    rate(books, "1", "2026-05-20")
    rows = api.get("/v1/journal/trial-balance").json()["rows"]
    assert [row["debit"] for row in rows if row["default_account"] == "bank"] == ["100.00"]


def test_the_trial_balance_has_the_accounts_of_the_exports_after_the_chart_changes(books, api, cli):
    def closing(**query):
        rows = api.get("/v1/journal/trial-balance", params=query).json()["rows"]
        return sums((row["account"], row["closing"]) for row in rows)

    close(books, "2026-04-30")
    chart(books, SKR03 + '[books.accounts]\nbank = "1220"\n')
    pay(books, "10.00", "INV-000002")
    assert (closing()["1200"], closing()["1220"]) == (1119, 10)
    assert closing() == by_account(books, last_day="2026-05-20")
    assert closing(latest_chart=True)["1220"] == 1129
    assert "1200" not in cli("journal", "balance", "--latest-chart").out
    visitor = Visitor(books.engine).join()
    for latest, is_shown in (("", True), ("true", False)):
        page = visitor.open("/journal", view="Trial balance", latest_chart=latest)
        assert ("1200" in page.text) == is_shown
