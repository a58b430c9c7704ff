from dataclasses import replace

import pytest

from tests.frames import client_for, eventually, run_command
from tests.mail.parties import ADDRESS, apply_seller
from tests.mail.postbox import open_postbox

FIRST = "INV-000001"


@pytest.fixture
def postbox(books):
    apply_seller(
        books,
    )
    books.customer(email="ap@acme.example", **ADDRESS)
    books.subscribe()
    books.sweep()
    with open_postbox() as postbox:
        postbox.url = f"smtp://127.0.0.1:{postbox.port}"
        postbox.settings = replace(
            books.engine.settings, smtp_url=postbox.url, mail_from="billing@example.com"
        )
        yield postbox


def test_the_command_and_the_api_give_the_same_pdf(postbox, cli, api, tmp_path):
    cli("invoices", "pdf", FIRST, "-o", tmp_path / "a.pdf")
    reply = api.get(f"/v1/invoices/{FIRST}/pdf")
    assert reply.headers["content-type"] == "application/pdf"
    assert reply.content == (tmp_path / "a.pdf").read_bytes()


def test_stripes_invoice_points_to_stripe(postbox, books, cli):
    books.sql(
        "INSERT INTO invoices (number, issuer, kind, customer, issued_at, currency, line_count,"
        " subtotal, tax, total, buyer, amount_due, status, stripe_id, stripe_url) VALUES ('S-1',"
        " 'stripe', 'invoice', 'acme', now(), 'EUR', 0, 1, 0, 1, '{}', 1, 'open', 'in_1', 'URL')"
    )
    for verb in ("pdf", "send"):
        assert "see URL" in cli("invoices", verb, "S-1", code=1).err


def test_an_invoice_is_sent_on_request(postbox, engine, cli, api_key):
    assert "ONERATER_SMTP_URL" in cli("invoices", "send", FIRST, code=1).err
    assert "Sent" in run_command(postbox.settings, engine.clock, "invoices", "send", FIRST).out
    with client_for(replace(engine, settings=postbox.settings), api_key) as api:
        assert api.post(f"/v1/invoices/{FIRST}/send").json()["state"] == "sent"
        assert api.get(f"/v1/invoices/{FIRST}/mail").json() == (
            cli("mail", "history", FIRST, "--json").json
        )
        assert api.post("/v1/mail/send-backlog", json={"dry_run": True}).json()["count"] == 0
    assert len(postbox.messages) == 2


def test_the_worker_sends_the_backlog_that_was_asked_for(postbox, engine, cli, spawn):
    assert FIRST in cli("mail", "send-backlog", "--dry-run").out
    run_command(postbox.settings, engine.clock, "mail", "send-backlog")
    spawn("worker", ONERATER_SMTP_URL=postbox.url, ONERATER_MAIL_FROM="billing@example.com")
    assert eventually(lambda: postbox.subjects)[0] == f"Invoice {FIRST}"
