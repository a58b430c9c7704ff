import pytest

from onerater.client import Client
from tests.console.visitor import Visitor, serving
from tests.frames import run_command
from tests.prepaid.shorthand import open_books


@pytest.fixture
def acme(books):
    open_books(books, tax="19").subscribe()
    books.use(600, "2026-04-01")
    books.sweep("2026-04-10")
    return books


def test_by_command(acme):
    def run(line, **options):
        arguments = ["subscriptions", *line.split()]
        return run_command(acme.engine.settings, acme.engine.clock, *arguments, **options)

    assert "714.00" in run("invoice-usage acme-team --preview").out
    code = run("invoice-usage acme-team --preview --json").json["confirmation"]
    assert "Issued INV-000002" in run(f"invoice-usage acme-team --confirm {code}").out
    assert "No usage to invoice" in run("invoice-usage acme-team").out
    assert "500.00" in run("spend-threshold acme-team 500").out
    assert run("spend-threshold acme-team none --json").json["spend_threshold"] is None
    assert "greater than 0" in run("spend-threshold acme-team 0", code=2).err


def test_by_the_client(acme, api_key):
    with serving(acme.engine) as url, Client(url, api_key) as client:
        code = client.invoice_usage("acme-team", preview=True).confirmation
        first, again = (
            client.invoice_usage("acme-team", confirm=code, idempotency_key="k") for _ in range(2)
        )
        assert (first, first.amount, acme.totals()) == (again, 600, ["9.52", "714.00"])
        assert client.set_spend_threshold("acme-team", "500").spend_threshold == 500
        assert client.set_spend_threshold("acme-team", None).spend_threshold is None


def test_in_the_console(acme):
    console = Visitor(acme.engine).join()
    page = console.open("/subscription", id="acme-team")
    form = console.follow(page.link("Invoice usage now"))
    assert "€714.00" in form.text
    assert "Issued INV-000002" in console.press(form, "Invoice usage").response.text
    form = console.follow(page.link("Spend threshold"))
    assert "Spend threshold€500.00" in console.press(form, "Save threshold", amount="500").text
