"""Contracts by command, over HTTP, by the client, in the console and from an import."""

import io
import tomllib
from datetime import date
from decimal import Decimal

import pytest

from onerater.client import ApiError, Client
from onerater.imports.subscriptions import import_subscriptions
from tests.books import at, plan
from tests.console.visitor import Visitor, serving
from tests.contracts.shorthand import SSO, first, phase, totals_until, view

NAMES = 'subscription = "acme-team"\ncustomer = "acme"\n'
FILE = NAMES + "committed_until = 2026-08-01\n" + first('seat_price = "7.00"')


@pytest.fixture(autouse=True)
def acme(books):
    books.catalog(plan(envelopes="0.01"), SSO)
    books.customer()
    books.move_to("2026-04-01")


def test_by_command(books, cli, tmp_path):
    path = tmp_path / "contract.toml"
    path.write_text(FILE + phase("2026-05-01", "seats = 20"))
    shown = cli("contracts", "apply", path, "--preview").out
    assert "2026-05-01              2      plan team; seats: 20; 7.00 EUR a seat" in shown
    assert "140.00" in shown
    assert cli("contracts", "list", "--json").json == []
    code = cli("contracts", "apply", path, "--preview", "--json").json["confirmation"]
    assert "created" in cli("contracts", "apply", path, "--confirm", code).out
    path.write_text(cli("contracts", "show", "acme-team").out)
    assert path.read_text() == FILE + phase("2026-05-01", "seats = 20")
    assert "unchanged" in cli("contracts", "apply", path).out
    assert "2026-08-01" in cli("contracts", "list").out

    books.sweep()
    path.write_text(FILE.replace("7.00", "6.00"))
    assert "--correct" in cli("contracts", "apply", path, code=1).err
    assert "--rest-of-term" in cli("contracts", "apply", path, "--correct", code=1).err
    waived = ("--rest-of-term", "waive")
    assert "This is a correction" in cli("contracts", "apply", path, "--correct", *waived).out
    cli("subscriptions", "change", "acme-team", "--seats", 9, code=1)
    cli("subscriptions", "change", "acme-team", "--seats", 9, *waived)
    cli("subscriptions", "cancel", "acme-team", code=1)
    cli("subscriptions", "cancel", "acme-team", "--rest-of-term", "bill")
    totals_until(books, "2026-09-01")
    assert books.billed() == 4 * 9 * 6


def test_a_preview_is_not_confirmed_over_a_newer_amendment(books, cli, tmp_path):
    books.contract(FILE)
    path = tmp_path / "contract.toml"
    path.write_text(FILE + phase("2027-01-01", "seats = 20"))
    code = cli("contracts", "apply", path, "--preview", "--json").json["confirmation"]
    books.contract(FILE + 'usage.envelopes.price = "0.02"')
    assert "has changed" in cli("contracts", "apply", path, "--confirm", code, code=1).err


def test_the_file_over_http(api):
    assert api.post("/v1/contracts/file", content=FILE).json()["effect"] == "created"
    assert api.get("/v1/contracts/acme-team/file").text == FILE
    refused = api.post("/v1/contracts/file", content=FILE.replace("seats", "seat"))
    assert (refused.status_code, "did you mean seats?" in refused.text) == (422, True)
    assert api.get("/v1/contracts/other").status_code == 404


def test_by_the_client(books, api_key):
    keys = tomllib.loads(FILE)
    with serving(books.engine) as url, Client(url, api_key) as client:
        shown = client.apply_contract(keys, preview=True, idempotency_key="k")
        assert (shown.invoices[0].total, list(client.list_contracts())) == (70, [])
        made = client.apply_contract(keys, confirm=shown.confirmation, idempotency_key="k")
        assert made.contract.committed_until == at("2026-08-01")
        keys = client.get_contract("acme-team").file
        assert client.apply_contract(keys).effect == "unchanged"
        keys["phases"].append({"start": date(2026, 7, 1), "seat_price": Decimal("5.00")})
        with pytest.raises(ApiError, match=r"20\.00 EUR"):
            client.apply_contract(keys)
        assert client.apply_contract(keys, rest_of_term="waive").contract.version == 2
        assert client.change_subscription("acme-team", seats=5, rest_of_term="waive").applied
        assert client.cancel_subscription("acme-team", rest_of_term="waive").applied
        assert list(client.list_contracts(customer="other")) == []


def test_the_consoles_forms_ask_what_becomes_of_the_rest(books):
    books.contract(FILE)
    books.sweep()
    console = Visitor(books.engine).join()
    form = console.open("/subscription/change", id="acme-team")
    assert "committed until" in console.press(form, "Preview", seats="9").text
    form = console.open("/subscription/cancel", id="acme-team")
    assert "210.00 EUR" in console.press(form, "Preview").text
    console.confirm(form, "Cancel subscription", rest_of_term="bill")
    assert totals_until(books, "2026-05-01") == ["70.00", "210.00"]


def test_an_import_takes_a_contracts_terms_as_columns(books):
    header = (
        "id;customer;plan;seats;start;Seat price;addons.SSO;usage.envelopes.price;discount_percent;"
        "discount_on;minimum;committed_until;renewal_months;uplift_percent;fees_in_arrears"
    )
    rows = [
        "acme-team;acme;team;10;01.04.2026;7,50;1;0,005;20%;fees;1.000,00;31.03.2027;12;5;no",
        "plain;b;team;1;01.04.2026;;;;0;;0;;;;no",
        "bad;c;team;1;01.04.2026;;;;20;;;;;;",
    ]

    def run():
        return import_subscriptions(books.engine, io.BytesIO("\n".join([header, *rows]).encode()))

    report = run()
    assert (report.created, report.unknown_columns) == (2, [])
    assert [(row.line, "discount_on" in row.reason) for row in report.rejected] == [(4, True)]
    assert books.sql("SELECT subscription FROM contracts") == [("acme-team",)]
    assert view(books).timeline[1].start == at("2027-03-31")
    books.use(100_000, "2026-04-01")
    totals_until(books, "2026-05-01")
    assert books.totals(customer="acme") == ["180.00", "1180.00"]
    assert books.amounts("usage", customer="acme") == ["500.00", "500.00"]
    assert run().unchanged == 2
    rows[0] = rows[0].replace("7,50", "7,60")
    assert "began on other terms" in run().rejected[0].reason
