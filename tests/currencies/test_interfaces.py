"""Rates, a payment in another currency and bank fees: by command, the client and the console."""

from decimal import Decimal

import pytest

from onerater.client import Client
from tests.console.visitor import Visitor, serving
from tests.currencies.shorthand import ecb_xml
from tests.frames import run_command
from tests.receivables.desk import ONE, TWO, invoice, pay, receive, state, transfer

RATES = ecb_xml({"2026-05-08": {"USD": "1.25"}})


@pytest.fixture(autouse=True)
def two_invoices(books):
    books.catalog(tax="25")
    books.customer(name="Acme Limited")
    books.move_to("2026-05-10")
    invoice(books, "800", currency="USD")
    invoice(books, "800")


def test_by_command(books, tmp_path):
    def run(line, **options):
        return run_command(books.engine.settings, books.engine.clock, *line.split(), **options)

    def previewed_and_confirmed(line):
        code = run(f"{line} --preview --json").json["confirmation"]
        return run(f"{line} --confirm {code}").out

    (file := tmp_path / "eurofxref-daily.xml").write_bytes(RATES)
    assert "No exchange rate between USD and EUR" in run("exchange-rates list").err
    assert "for good: 1 document." in previewed_and_confirmed(f"exchange-rates import {file}")
    assert "160.00 EUR, at 1 EUR = 1.25 USD of 2026-05-08" in run(f"invoices show {ONE}").out
    run("exchange-rates set eur gbp 0.85 --date 2026-05-01 --through 2026-05-31")
    assert [r["rate"] for r in run("exchange-rates list --json").json["rates"]] == ["0.85", "1.25"]
    paid = previewed_and_confirmed(f"payments record 400 {ONE} --currency EUR")
    assert "400.00 EUR, worth 500.00 USD" in paid
    receive(books, transfer("390.00", ONE))
    previewed_and_confirmed(f"bank match 1 {ONE} --settles 490 --bank-fees --separate")
    assert "10.00 USD is due" in run(f"invoices bank-fees {ONE} --undo").out
    assert "is paid" in previewed_and_confirmed(f"invoices bank-fees {ONE}")
    assert "Bank fees: 15.00 EUR." in run(f"payments record 985 {TWO} --bank-fees").out


def test_by_the_client(books, api_key):
    with serving(books.engine) as url, Client(url, api_key) as client:
        assert [each.currency for each in client.exchange_rates().missing] == ["USD"]
        assert client.set_exchange_rate("EUR", "USD", "2", preview=True).documents == 1
        code = client.import_exchange_rates(RATES, preview=True).confirmation
        assert client.import_exchange_rates(RATES, confirm=code).added == 1
        assert client.get_invoice(ONE).accounting_tax.tax == Decimal("160.00")
        paid = client.record_payment("790", [ONE], currency="EUR", bank_fees=True)
        assert (paid.amount, paid.bank_fees) == (Decimal("987.50"), Decimal("12.50"))
        assert client.undo_bank_fees(ONE).amount_due == Decimal("12.50")
        assert client.book_bank_fees(ONE).status == "paid"
        assert client.undo_payment(paid.id).status == "undone"


def test_in_the_console(books):
    console = Visitor(books.engine).join()
    page = console.follow(console.open("/bank").link("Exchange rates"))
    assert "No exchange rate between USD and EUR is known for 2026-05-10." in page.text
    form = console.follow(page.link("Enter a rate"))
    assert "1 EUR = 1.25 USD." in console.press(form, "Preview", rate="1.25").text
    assert "1 EUR = 1.25 USD" in console.confirm(form, "Save rate", rate="1.25").text
    action, fields = console.open("/exchange-rates/upload").form("Upload")
    uploaded = console.http.post(action, data=fields, files={"file": ("rates.xml", RATES)})
    assert "1 new rate for 2026-05-08." in uploaded.text
    shown = console.open("/invoice", id=ONE)
    assert "€160.00" in shown.text
    form = console.follow(shown.link("Record payment"))
    console.press(form, "Record payment", amount="795", currency="EUR")
    assert state(books) == ("paid", "0.00")
    assert "Arrived as €795.00" in console.open("/payments").text

    pay(books, "985", TWO)
    shown = console.press(console.open("/invoice", id=TWO), "Book as bank fees")
    assert state(books, TWO) == ("paid", "0.00")
    console.press(console.follow(shown.link("Undo bank fees")), "Undo bank fees")
    assert state(books, TWO) == ("open", "15.00")
