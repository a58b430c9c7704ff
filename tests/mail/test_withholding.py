from dataclasses import replace
from functools import partial

import pytest

from onerater.audit.derived_findings import refresh_findings
from onerater.errors import RefusedError
from onerater.findings.listing import list_findings
from onerater.invoices import withholding
from onerater.mail.sending import (
    BacklogRequest,
    mail_history,
    send_backlog,
    send_due_mail,
    send_invoice,
)
from onerater.previews.confirming import perform
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.receivables.reissuing import Reissue, reissue_invoice
from onerater.subscriptions.customers import update_customer
from tests.books import Books, plan
from tests.console.visitor import Visitor
from tests.mail.parties import ADDRESS, apply_seller
from tests.mail.postbox import open_postbox

FIRST, STARTERS_IBAN = "INV-000001", "DE89370400440532013000"


@pytest.fixture
def postbox():
    with open_postbox() as postbox:
        yield postbox


@pytest.fixture
def on(books, postbox):
    mail = {"smtp_url": f"smtp://127.0.0.1:{postbox.port}", "mail_from": "billing@example.com"}
    return Books(replace(books.engine, settings=replace(books.engine.settings, **mail)))


def bill(books, seller, customer):
    apply_seller(books, plan(interval="year"), **{"tax_percent": "19"} | seller)
    books.customer(email="ap@acme.example", **ADDRESS | customer)
    books.subscribe()
    books.sweep()


def bill_as_the_first_release(books, seller, customer):
    """It withheld nothing."""
    bill(books, seller, customer)
    books.sql("DELETE FROM mails")


def findings(books):
    refresh_findings(books.engine)
    return list_findings(books.engine).items


@pytest.mark.parametrize(
    ("seller", "customer", "named", "remedy"),
    [
        ({}, {"name": None}, "customer's name", "customers update acme --name"),
        ({}, {"street": None, "city": None}, "street and the customer's city", "--city"),
        ({}, {"country": None}, "customer's country", "--country"),
        ({"iban": STARTERS_IBAN}, {}, "seller's own iban", "catalog apply"),
        ({"vat_id": "DE136695976", "iban": STARTERS_IBAN}, {}, "own vat_id and", "catalog apply"),
        ({"vat_id": None}, {}, "seller's own vat_id", "catalog apply"),
        ({"street": None}, {}, "seller's street", "catalog apply"),
    ],
)
def test_an_incomplete_invoice_gets_no_mail_or_reminder(
    on, postbox, seller, customer, named, remedy
):
    bill(on, seller, customer)
    [finding] = findings(on)
    assert named in finding.cause and remedy in finding.remedy
    assert finding.remedy.endswith(f"onerater invoices reissue {FIRST}")
    with pytest.raises(RefusedError, match=named):
        send_invoice(on.engine, FIRST)
    for day in ("2026-04-01", "2026-05-20"):
        on.move_to(day)
        send_due_mail(on.engine)
    assert postbox.messages == []
    assert [mail.state for mail in mail_history(on.engine, FIRST)] == ["withheld"]


def test_once_mended_and_reissued_only_the_replacement_is_mailed(on, postbox):
    bill(on, {"iban": STARTERS_IBAN}, {"street": None})
    apply_seller(on, plan(interval="year"), tax_percent="19")
    update_customer(on.engine, "acme", ADDRESS)
    reissue_invoice(on.engine, FIRST, Reissue())
    send_due_mail(on.engine)
    assert (postbox.subjects, findings(on)) == (["Invoice INV-000002"], [])


def test_with_mail_off_an_incomplete_invoice_opens_the_same_finding(books):
    bill(books, {}, {"street": None})
    [finding] = findings(books)
    assert "the customer's street" in finding.cause
    update_customer(books.engine, "acme", ADDRESS)
    reissue_invoice(books.engine, FIRST, Reissue())
    assert (findings(books), mail_history(books.engine, "INV-000002")) == ([], [])


def test_one_finding_stands_for_the_customers_past_the_limit(on, monkeypatch):
    monkeypatch.setattr(withholding, "_CUSTOMERS_LISTED_MAX", 1)
    bill(on, {}, {"street": None})
    for name in ("b", "c"):
        on.subscribe(name, name)
    on.sweep()
    by_customer = {finding.customer: finding.cause for finding in findings(on)}
    assert by_customer.keys() == {"acme", None} and "2 more documents" in by_customer[None]


def test_the_backlog_is_checked_too_and_cancelling_clears_the_finding(books, on, postbox):
    bill_as_the_first_release(books, {}, {"street": None})
    for dry_run in (True, False):
        sending = partial(send_backlog, request=BacklogRequest())
        backlog, _ = perform(on.engine, sending, is_preview=dry_run, confirmation=None)
        assert (backlog.count, backlog.withheld) == (0, 1)
    assert (send_due_mail(on.engine), len(findings(on))) == (0, 1)
    issue_credit_note(on.engine, FIRST, NewCreditNote())
    assert (send_due_mail(on.engine), findings(on)) == (0, [])


@pytest.mark.parametrize(("seller", "reminders"), [({}, 1), ({"iban": STARTERS_IBAN}, 0)])
def test_one_that_went_already_is_reminded_of_unless_it_misdirects_the_money(
    books, on, seller, reminders
):
    bill_as_the_first_release(books, seller, {"street": None})
    books.sql(
        "INSERT INTO mails (invoice, state, actor, queued_at, attempted_at)"
        " VALUES (1, 'sent', 'system', '2026-04-01', '2026-04-01')"
    )
    on.move_to("2026-04-20")
    assert (send_due_mail(on.engine), len(findings(on))) == (reminders, 1 - reminders)


def test_the_console_offers_the_remedy_and_the_invoice_says_what_it_lacks(on):
    bill(on, {}, {"street": None})
    operator = Visitor(on.engine).join()
    home = operator.open("")
    assert operator.follow(home.link("Edit customer")).form("Save")
    assert FIRST in operator.follow(home.link("Reissue invoice")).text
    assert "It lacks the customer's street." in operator.open("/invoice", id=FIRST).text
