"""Prepaid credit by command, by the client and in the console."""

from decimal import Decimal

import pytest

from onerater.client import Client
from tests.console.visitor import Visitor, serving
from tests.frames import run_command
from tests.prepaid.shorthand import open_books, remaining


@pytest.fixture
def acme(books):
    open_books(books, tax="19").subscribe()
    books.use(600, "2026-04-01")
    return books


def test_by_command(acme):
    def run(line, **options):
        return run_command(acme.engine.settings, acme.engine.clock, *line.split(), **options)

    line = "prepaid grant acme --amount 1000 --currency eur --price 900"
    line += " --from 2026-01-01 --expires 2027-01-01 --json"
    shown = run(f"{line} --preview").json
    assert (shown["invoice_total"], run("prepaid list acme --json").json) == ("1071.00", [])
    assert run(f"{line} --confirm {shown['confirmation']}").json["id"] == shown["id"]
    acme.sweep("2026-05-01")
    [item] = run("prepaid list acme --json").json
    assert (item["amount"], item["remaining"]) == ("1000.00", "400.00")
    assert "Balance: 400.00 EUR" in run("prepaid list acme").out
    assert "-600.00" in run(f"prepaid show {item['id']}").out
    assert "-428.40" in run(f"prepaid withdraw {item['id']}").out
    assert "greater than 0" in run("prepaid grant acme --amount 0 --currency EUR", code=2).err


def test_by_the_client(acme, api_key):
    with serving(acme.engine) as url, Client(url, api_key) as client:
        sale = {"amount": "1000", "currency": "EUR", "price": Decimal(900), "idempotency_key": "k"}
        code = client.grant_prepaid("acme", **sale, preview=True).confirmation
        first, again = (client.grant_prepaid("acme", **sale, confirm=code) for _ in range(2))
        assert (first, acme.totals()) == (again, ["1071.00"])
        acme.sweep("2026-05-01")
        assert [each.remaining for each in client.list_prepaid("acme").balances] == [400]
        assert [entry.balance for entry in client.get_prepaid(first.id).history] == [1000, 400]
        assert client.withdraw_prepaid(first.id).credit_note == "CN-000001"


def test_in_the_console_and_on_the_customers_own_page(acme):
    acme.move_to("2026-05-01")
    console = Visitor(acme.engine).join()
    form = console.follow(console.open("/customer", id="acme").link("Grant prepaid credit"))
    typed = {"amount": "1000", "price": "900", "starts_at": "2026-04-01", "note": "<b>deal</b>"}
    assert "1,071.00 with tax" in console.press(form, "Preview", **typed).text
    assert "<b>deal</b>" in console.confirm(form, "Grant credit", **typed).text
    assert "has changed" in console.press(form, "Preview", **typed, token="a" * 30).text
    acme.sweep()
    customer = console.open("/customer", id="acme")
    link = console.press(console.open("/customer/link", id="acme"), "Create link").secret
    for page in customer, console.follow(link):
        assert "Prepaid credit €400.00" in page.text
    assert "€400.00" in console.open("/customer/grants", id="acme").text
    shown = console.follow(customer.link("Bought"))
    assert "INV-000003" in shown.text
    done = console.confirm(console.follow(shown.link("Withdraw")), "Withdraw")
    assert ("CN-000001" in done.response.text, remaining(acme)) == (True, ["0.00"])
