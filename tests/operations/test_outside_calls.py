"""Operations that call Stripe or a mail server, cut short under a key."""

from dataclasses import replace

import psycopg
import pytest

from onerater.mail import delivery, sending
from onerater.stripe.client import session
from tests.books import Books
from tests.console.visitor import Visitor
from tests.frames import client_for
from tests.mail.parties import ADDRESS, apply_seller
from tests.mail.postbox import open_postbox

KEY = {"Idempotency-Key": "k"}


def losing_the_database(function, when=lambda *arguments: True):
    def call(*arguments, **options):
        result = function(*arguments, **options)
        if when(*arguments):
            raise psycopg.OperationalError("the connection is lost")
        return result

    return call


@pytest.fixture
def cut_after_a_write_to_stripe(stripe_books, monkeypatch):
    """Gives the list of such writes."""
    stripe_books.catalog()
    stripe_books.subscribe_in_stripe()
    writes = []

    def is_write(settings, method, path, parameters):
        if is_real := method == "post" and "preview" not in path:
            writes.append(path)
        return is_real

    monkeypatch.setattr(session, "call", losing_the_database(session.call, is_write))
    return writes


def test_a_request_to_stripe_is_not_run_again(stripe_books, api_key, cut_after_a_write_to_stripe):
    path = "/v1/subscriptions/acme-team/move-from-stripe"
    with client_for(stripe_books.engine, api_key) as api:
        codes = [api.post(path, headers=KEY).json()["code"] for _ in range(2)]
    assert (codes, len(cut_after_a_write_to_stripe)) == (["unavailable", "outcome_unknown"], 1)


def test_nor_is_a_form(stripe_books, cut_after_a_write_to_stripe):
    operator = Visitor(stripe_books.engine).join()
    shown = operator.open("/subscription/move-from-stripe", id="acme-team")
    assert operator.press(shown, "Move to bank transfer").status == 503
    assert "cut short" in operator.press(shown, "Move to bank transfer").text
    assert len(cut_after_a_write_to_stripe) == 1


@pytest.mark.parametrize(
    ("module", "after", "state", "mailed"),
    [
        (sending, "reasons_to_withhold", "sent", 1),
        (sending, "_queue_again", "waiting", 0),
        (delivery, "transmit", "unknown", 1),
        (sending, "deliver", "sent", 1),
    ],
)
def test_a_retry_queues_no_second_mail_and_tells_of_the_first(
    books, api_key, monkeypatch, module, after, state, mailed
):
    apply_seller(books)
    books.customer(email="billing@acme.example", **ADDRESS)
    books.subscribe()
    books.sweep()
    with open_postbox() as postbox:
        url = f"smtp://127.0.0.1:{postbox.port}"
        settings = replace(books.engine.settings, smtp_url=url, mail_from="billing@example.com")
        books = Books(replace(books.engine, settings=settings))
        with client_for(books.engine, api_key) as api:
            with monkeypatch.context() as patches:
                patches.setattr(module, after, losing_the_database(getattr(module, after)))
                assert api.post("/v1/invoices/INV-000001/send", headers=KEY).status_code == 503
            retry = api.post("/v1/invoices/INV-000001/send", headers=KEY)
    assert (retry.json()["state"], len(postbox.messages)) == (state, mailed)
    assert len(books.sql("TABLE mails")) == 1
