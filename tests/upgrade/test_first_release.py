"""Books that the first release wrote open whole, and bill on."""

import json
import re
from collections import defaultdict
from decimal import Decimal
from io import BytesIO
from urllib.parse import urlsplit

import psycopg
import pytest
from pypdf import PdfReader

from onerater.access.sessions import sign_in
from tests.books import Books
from tests.documents.test_render import printed, text_of
from tests.journal.reading import balances, revenue
from tests.languages.test_documents import document
from tests.upgrade.company import PASSWORD, april, june, may
from tests.upgrade.current import upgraded
from tests.upgrade.released import running_release

pytestmark = pytest.mark.slow


def stored_rows(url):
    with psycopg.connect(url) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'onerater'")
        return {
            table: [
                json.loads(row, parse_float=Decimal)
                for (row,) in connection.execute(f"SELECT to_json(t)::text FROM onerater.{table} t")
            ]
            for (table,) in tables.fetchall()
        }


_RENAMED_COLUMNS = {("subscriptions", "rating_hold"): "blocked_reason"}


def under_todays_names(table, row):
    return {_RENAMED_COLUMNS.get((table, column), column): value for column, value in row.items()}


def lost_rows(before, after):
    """A migration may add tables, columns and rows, but every stored value stays."""
    return [
        (table, row)
        for table, rows in before.items()
        for row in (under_todays_names(table, row) for row in rows)
        if not any(row.items() <= kept.items() for kept in after.get(table, ()))
    ]


def narrowed(reply, earlier):
    """`reply` without the fields that have been added since `earlier`."""
    if isinstance(reply, dict) and isinstance(earlier, dict):
        return {key: narrowed(reply[key], earlier[key]) for key in earlier if key in reply}
    if isinstance(reply, list) and isinstance(earlier, list) and len(reply) == len(earlier):
        return [narrowed(*pair) for pair in zip(reply, earlier, strict=True)]
    return reply


_READ = [
    *("/invoices", "/customers", "/subscriptions", "/payments", "/ledger", "/bank/entries"),
    *("/numbering", "/usage/parked", "/customers/acme/events", "/customers/bolt/prices"),
    *(f"/customers/{name}/balances" for name in ("acme", "bolt", "cove", "dune")),
    *(f"/subscriptions/{name}/usage" for name in ("acme", "bolt", "cove")),
    "/reports/roll-forward?first_day=2026-03-01&last_day=2026-06-01",
]


def test_books_of_the_first_release_open_whole_and_bill_on(tree, new_company, tmp_path):
    company, settings = new_company()
    with running_release(tree, company.sim, **settings) as company.product:
        key = company.product.key
        april(company)
        may(company, tmp_path)
        june(company)
        company.product.command("users", "create", "finance", input=PASSWORD)
        link = urlsplit(company.post("/customers/acme/links")["url"])
        pdf = company.send("GET", "/invoices/INV-000004/pdf")
        replies = {path: company.get(path) for path in _READ}
    before = stored_rows(settings["database_url"])
    assert [row["state"] for row in before["hand_overs"]].count("closed") == 1
    assert len(before["hand_overs"]) == 2

    with upgraded(settings, company.sim, key) as company.product:
        assert lost_rows(before, stored_rows(settings["database_url"])) == []
        for path, earlier in replies.items():
            assert narrowed(company.get(path), earlier) == earlier, path
        assert company.send("GET", "/invoices/INV-000004/pdf") == pdf
        assert_renders_as_it_did(Books(company.product.engine), "INV-000004", pdf)
        assert sign_in(company.product.engine, "finance", PASSWORD)
        assert b"INV-000004" in company.product.http("GET", f"{link.path}?{link.query}")[1]
        assert company.post("/audits")["violations"] == []
        assert_journal_is_filled_in(Books(company.product.engine))
        assert_bills_on(company, tmp_path)


def assert_renders_as_it_did(books, number, pdf):
    """For a PDF that nobody had asked for. Only its average prices are new: they were dashes."""
    afresh = re.sub(r"avg\. [\d.]+", "–", printed(document(books, number)))
    assert afresh == text_of(*PdfReader(BytesIO(pdf)).pages)


def assert_journal_is_filled_in(books):
    """The audit has tied it to the documents and the ledger. This is about its months."""
    books.customer("newest")
    numbers = books.sql("SELECT debtor_number FROM customers ORDER BY id = 'newest', 1")
    assert [number for (number,) in numbers] == list(range(10001, 10001 + len(numbers)))
    by_month = revenue(books, by="concat_ws(' ', customer, extract(month FROM date), product)")
    assert {key: amount for key, amount in by_month.items() if not key.startswith("bolt")} == {
        # 5 seats, and 5 more for half of April.
        "acme 4 plan:team": "75.00",
        # 3,000 envelopes after the correction, of which 1,000 are included.
        "acme 4 meter:envelopes": "20.00",
        "acme 5 plan:team": "95.00",
        "acme 5 meter:envelopes": "100.00",
        "acme 6 plan:team": "100.00",
        "acme 6 charge": "250.00",
        # Stripe's June is still a draft.
        "cove 4 plan:team": "20.00",
        "cove 4 meter:envelopes": "70.00",
        "cove 5 plan:team": "20.00",
        "dune 4 plan:team": "15.00",
    }
    money = {"bank": "219.00", "bad_debts": "5.00", "stripe_clearing": "110.00"}
    assert money.items() <= balances(books).items()


def assert_bills_on(company, folder):
    earlier = {invoice["number"] for invoice in company.get("/invoices")["items"]}
    entries = company.get("/bank/entries")["items"]
    company.product.command("bank", "import", folder / "may.csv")
    assert company.get("/bank/entries")["items"] == entries

    company.on("2026-06-20")
    company.product.upkeep()
    company.void("acme", "may-1")
    company.void("bolt", "april-2")
    company.use("dune", "late", "2026-04-10T12:00:00Z", 2000)
    for name, value in {"acme": 6000, "bolt": 2000, "cove": 3000}.items():
        company.use(name, "june-2", "2026-06-10T12:00:00Z", value)
    company.sweep("2026-07-01T03:00:00Z")

    invoices = {invoice["number"]: invoice for invoice in company.get("/invoices")["items"]}
    totals = defaultdict(list)
    for number in invoices.keys() - earlier:
        totals[invoices[number]["customer"]].append(invoices[number]["total"])
    assert {name: sorted(each) for name, each in totals.items()} == {
        # June began before the upgrade, so the last plan prices all of its 10,000 envelopes.
        "acme": ["-119.00", "416.49"],
        # April goes back with the 19% that it was billed at. The agreed price has no allowance.
        "bolt": ["-47.60", "116.00"],
        # The hand-over in flight lands once: 20.00 + 100.00 - 50.00.
        "cove": ["40.00", "70.00"],
        "dune": ["11.90"],
    }
    assert invoices["INV-000005"]["amount_due"] == "147.56"
    assert invoices["INV-000006"]["amount_due"] == "316.50"
    report = company.post("/audits")
    assert (report["violations"], report["compared_with_stripe"]) == ([], True)
    for number in invoices:
        company.product.command("explain", number)


def test_an_invoice_list_of_the_first_release_restores_its_backup(tree, new_company, tmp_path):
    (lost, lost_settings), (restored, settings) = new_company(), new_company()
    with running_release(tree, lost.sim, **lost_settings) as lost.product:
        april(lost)
        may(lost, tmp_path)
        june(lost)
        listed = lost.product.command("invoices", "list", "--issuer", "onerater", "--json")
    with running_release(tree, restored.sim, **settings) as restored.product:
        april(restored)

    (path := tmp_path / "invoices.json").write_text(listed)
    with upgraded(settings, lost.sim, restored.product.key) as restored.product:
        restored.product.command("restore", "begin")
        restored.product.command("restore", "enter-invoices", path)
        entered = restored.get("/invoices?issuer=onerater")["items"]

    # Payments are not in the list, and come back with the bank's statements.
    expected = [
        {key: value for key, value in invoice.items() if key not in ("status", "amount_due")}
        for invoice in json.loads(listed)
    ]
    assert len(expected) == 9
    assert narrowed(entered, expected) == expected
