"""Against the real server, on the real clock."""

import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from onerater.client import ApiError, Client, EventsNotRecordedError
from tests.corrections.shorthand import correct, metered
from tests.frames import eventually

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_calls_run_a_subscription_from_start_to_end(books, serve, api_key):
    books.catalog()
    with Client(serve("--no-worker").url, api_key) as client:
        for id in ("..", "a/b ü?"):
            client.create_customer(id, tax_percent=Decimal("7.5"))
            assert client.get_customer(id).tax_percent == Decimal("7.5")
        assert client.update_customer(id, email="a@example.com").email == "a@example.com"
        start = client.create_subscription("s", customer=id, plan="team", seats=2).started_at
        assert client.next_invoice("s").subtotal == Decimal("20.00")

        client.record(id="1", customer=id, meter="envelopes", time=start, value=250)
        client.record(id="2", customer=id, meter="envelopes", time=start, value="many")
        with pytest.raises(EventsNotRecordedError, match="not a number"):
            client.flush()
        assert client.usage_so_far("s").amount == Decimal("2.50")

        charge = {"description": "Set-up", "unit_price": "5", "invoice_now": True}
        assert not client.add_charge("s", **charge, preview=True, idempotency_key="k").applied
        first, again = (client.add_charge("s", **charge, idempotency_key="k") for _ in range(2))
        assert first == again
        assert sum(invoice.subtotal for invoice in client.list_invoices(customer=id)) == 25
        assert client.get_invoice(first.issued[0]).status == "open"
        assert client.invoice_pdf(first.issued[0]).startswith(b"%PDF")

        assert client.change_subscription("s", seats=3).subscription.seats == 3
        assert client.cancel_subscription("s").subscription.ends_at > start
        assert list(client.list_subscriptions()) == [client.get_subscription("s")]
        with pytest.raises(ApiError) as raised:
            client.get_invoice("none")
        assert (raised.value.status, raised.value.code) == (404, "not_found")

        for number in range(120):
            books.customer(f"c{number}")
        assert len({customer.id for customer in client.list_customers()}) == 122


def test_the_examples_run(books, serve, api_key, database_url):
    books.catalog()
    environment = os.environ | {
        "ONERATER_URL": serve().url,
        "ONERATER_API_KEY": api_key,
        "ONERATER_DATABASE_URL": database_url,
    }

    def run(name):
        return subprocess.check_output([sys.executable, EXAMPLES / name], env=environment).decode()

    assert run("send_usage.py") == run("send_usage.py") == "1500 envelopes: 15.00 EUR\n"
    assert run("record_in_transaction.py") == "1 envelope saved, and charged for\n"
    eventually(lambda: not books.sql("SELECT id FROM event_inbox"))
    assert books.sql("SELECT sum(value) FROM events WHERE subscription IS NOT NULL") == [(1501,)]


def test_a_correction_says_what_it_corrects_and_at_which_tax(books, serve, api_key):
    metered(books, 10500, seat_price="10.00")
    correct(books, "e0001", 0)
    with Client(serve("--no-worker").url, api_key) as client:
        [coming] = client.next_invoice("acme-team").issued_with
        books.sweep("2026-06-01")
        note = client.get_invoice("CN-000001")
    [line], [tax] = note.lines, note.taxes
    assert (coming.total, note.credits, tax.tax) == (note.total, "INV-000002", Decimal("-19.95"))
    assert (line.type, line.tax_percent) == ("usage_correction", 19)
    assert [(x.invoice, x.position, x.amount) for x in line.corrects] == [("INV-000002", 2, 105)]
