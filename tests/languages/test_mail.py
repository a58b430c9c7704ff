"""Mail in the document's language, naming its currency's account, to several recipients."""

from dataclasses import replace

import pytest

from onerater.errors import InvalidInputError
from onerater.mail import delivery
from onerater.mail.sending import mail_history, send_invoice
from onerater.subscriptions.customers import update_customer
from tests.books import Books, plan
from tests.mail.parties import ADDRESS, apply_seller
from tests.mail.postbox import open_postbox
from tests.mail.test_sending import findings, work

FIRST = "INV-000001"
DOLLARS = 'accounts.usd = { number = "000123456789", bank_code = "110000000" }'


@pytest.fixture
def postbox():
    with open_postbox() as postbox:
        yield postbox


@pytest.fixture
def on(books, postbox, monkeypatch):
    monkeypatch.setattr(delivery, "stored_pdf", lambda *_: b"%PDF-")
    url = f"smtp://127.0.0.1:{postbox.port}"
    settings = replace(books.engine.settings, smtp_url=url, mail_from="billing@example.com")
    on = Books(replace(books.engine, settings=settings))
    apply_seller(on, plan("team", "1234.50", "year", "USD"), more=DOLLARS, footer="HRB 1")
    on.customer(email="ap@acme.example", language="de", **ADDRESS)
    on.subscribe()
    on.sweep()
    return on


def test_the_mail_and_its_reminder_speak_as_the_invoice_does(on, postbox):
    update_customer(on.engine, "acme", {"language": "fr"})
    work(on, "2026-04-01", "2026-04-19")
    assert [str(each["Subject"]) for each in postbox.messages] == [
        f"Rechnung {FIRST} von Example Mail GmbH",
        f"Zahlungserinnerung: Rechnung {FIRST} von Example Mail GmbH",
    ]
    for message in postbox.messages:
        body = message.get_body().get_content().splitlines()
        assert body[4:8] == [
            "Zahlbetrag: 1.234,50 USD",
            "Fällig am: 15. April 2026",
            "Kontonummer: 000123456789",
            "Bankleitzahl: 110000000",
        ]
        assert body[-1] == "HRB 1" and "IBAN" not in "".join(body)


def test_each_recipient_gets_one_copy_and_a_refused_one_holds_up_nobody(on, postbox):
    cc = "cfo@acme.example; AP@acme.example, gone@acme.example cfo@acme.example a(b@acme.example"
    update_customer(on.engine, "acme", {"cc": cc})
    postbox.replies_by_address["gone@acme.example"] = "550 No such user"
    assert work(on, "2026-04-01", "2026-04-02") == [1, 0]
    assert postbox.recipients == ["ap@acme.example", "cfo@acme.example"]
    [mail] = mail_history(on.engine, FIRST)
    assert (mail.state, mail.cc) == ("sent", ["cfo@acme.example"])
    assert "gone@acme.example (550 No such user)" in mail.problem and "a(b@" in mail.problem
    assert findings(on) == ["mail_copy_refused"]
    update_customer(on.engine, "acme", {"cc": ["gone@acme.example"]})
    postbox.replies_by_address.clear()
    assert send_invoice(on.engine, FIRST).cc == ["gone@acme.example"]
    assert (postbox.messages[-1]["Cc"], findings(on)) == ("gone@acme.example", [])


def test_no_copy_goes_while_the_main_address_is_refused(on, postbox):
    update_customer(on.engine, "acme", {"cc": "cfo@acme.example"})
    postbox.replies_by_address["ap@acme.example"] = "550 No such user"
    assert (work(on), postbox.messages, findings(on)) == ([0], [], ["mail_refused"])


@pytest.mark.parametrize("cc", ["cfo", ["a@b.example\nBcc: c@d.example"], ["a@b.example"] * 11])
def test_bad_copies_are_refused(books, cc):
    books.customer()
    with pytest.raises(InvalidInputError, match=r"^cc"):
        update_customer(books.engine, "acme", {"cc": cc})
