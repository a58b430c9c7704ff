import io
import smtplib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal

import psycopg
import pytest

from onerater.documents import render
from onerater.errors import RefusedError, UnavailableError
from onerater.imports.invoices import import_invoices
from onerater.invoices import pdfs
from onerater.invoices.pdfs import invoice_pdf
from onerater.invoices.store import mails
from onerater.ledger.entries import post_entries
from onerater.ledger.store.ledger_entries import LedgerEntry
from onerater.mail import delivery
from onerater.mail.sending import (
    BacklogRequest,
    mail_history,
    send_backlog,
    send_due_mail,
    send_invoice,
)
from onerater.previews.confirming import preview
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.subscriptions.customers import update_customer
from tests.books import Books, plan
from tests.mail.parties import ADDRESS, apply_seller
from tests.mail.postbox import open_postbox

FIRST = "INV-000001"


@pytest.fixture
def postbox():
    with open_postbox() as postbox:
        yield postbox


@pytest.fixture
def off(books):
    """A yearly subscription, whose first invoice falls due on 15 April."""
    apply_seller(books, plan(interval="year"), plan("free", "0"))
    books.customer(email="ap@acme.example", **ADDRESS)
    books.subscribe()
    return books


@pytest.fixture
def on(off, postbox):
    url = f"smtp://127.0.0.1:{postbox.port}"
    settings = replace(off.engine.settings, smtp_url=url, mail_from="billing@example.com")
    return Books(replace(off.engine, settings=settings))


def work(books, *times):
    sent = []
    for time in times or [books.engine.now()]:
        books.move_to(time)
        sent.append(send_due_mail(books.engine))
    return sent


def findings(books):
    return [row.kind for row in books.sql("SELECT kind FROM findings WHERE cleared_at IS NULL")]


def settle(books, kind, amount="10.00"):
    entry = LedgerEntry("acme", "EUR", kind, -Decimal(amount), books.engine.now(), 1)
    with books.engine.db.transaction() as connection:
        post_entries(connection, books.engine, [entry])


def another(books, name, **details):
    books.customer(name, **ADDRESS | {"email": f"ap@{name}.example"} | details)
    books.subscribe(name, name)


def test_an_invoice_swept_before_the_first_pass_is_mailed_once_with_its_pdf(on, postbox):
    on.sweep()
    assert work(on, "2026-04-01", "2026-04-02") == [1, 0]
    [message] = postbox.messages
    assert (postbox.subjects, postbox.recipients) == ([f"Invoice {FIRST}"], ["ap@acme.example"])
    assert on.invoices()[0].reference in message.get_body().get_content()
    [attachment] = message.iter_attachments()
    assert attachment.get_content() == invoice_pdf(on.engine, FIRST)
    assert [mail.state for mail in mail_history(on.engine, FIRST)] == ["sent"]


def test_a_credit_note_is_mailed_and_ends_the_reminders(on, postbox):
    on.sweep()
    work(on)
    issue_credit_note(on.engine, FIRST, NewCreditNote())
    assert work(on, "2026-04-02", "2026-06-01") == [1, 0]
    assert "Credit note CN-000001 for 10.00 EUR" in postbox.messages[1].get_body().get_content()


def test_the_backlog_and_its_reminders_wait_to_be_asked_for(off, on, postbox):
    off.sweep()
    assert work(on, "2026-04-01", "2026-04-20") == [0, 0]
    previewed = preview(on.engine, lambda engine: send_backlog(engine, BacklogRequest()))
    assert previewed.result.invoices[0].number == FIRST
    assert send_backlog(on.engine, BacklogRequest(issued_from="2026-04-02")).count == 0
    assert work(on) == [0]
    assert [send_backlog(on.engine, BacklogRequest()).count for _ in range(2)] == [1, 0]
    assert work(on, "2026-04-20", "2026-04-22", "2026-04-25") == [1, 0, 1]


@pytest.mark.parametrize("worker_runs_while_off", [True, False])
def test_what_is_issued_while_mail_is_off_for_a_time_is_backlog(
    off, on, postbox, worker_runs_while_off
):
    on.sweep()
    work(on)
    if worker_runs_while_off:
        work(off)
    else:
        off.move_to("2026-04-02")
    another(off, "later")
    off.sweep()
    assert work(on) == [0]
    assert findings(on) == ["mail_backlog"]
    send_backlog(on.engine, BacklogRequest())
    assert (work(on), findings(on)) == ([1], [])


def test_a_sweep_without_smtp_is_mailed_by_a_running_worker_that_has_it(off, on):
    work(on)
    off.sweep()
    assert work(on) == [1]


def test_reminders_follow_the_schedule_and_ask_for_what_is_left(on, postbox):
    on.sweep()
    work(on)
    settle(on, "payment", "4.00")
    days = ["04-17", "04-18", "04-19", "04-24", "04-25", "05-05", "09-01"]
    assert work(on, *(f"2026-{day}" for day in days)) == [0, 1, 0, 0, 1, 1, 0]
    assert postbox.subjects[1:] == [f"Reminder: invoice {FIRST}"] * 3
    assert "Amount due: 6.00 EUR" in postbox.messages[1].get_body().get_content()


def test_reminders_are_looked_for_once_in_ten_minutes(on, monkeypatch):
    looks = []
    monkeypatch.setattr(mails, "queue_reminders", lambda _, now, *days: looks.append(now.minute))
    work(on, *(f"2026-04-02T08:{minute:02}:00Z" for minute in (1, 2, 9, 10, 19, 35)))
    assert looks == [1, 10, 35]


def test_after_downtime_one_reminder_goes(on):
    on.sweep()
    assert work(on, "2026-04-01", "2026-06-01", "2026-06-01", "2026-06-05") == [1, 1, 0, 0]


@pytest.mark.parametrize("cause", ["payment", "write_off", "dispute"])
def test_reminders_stop_even_one_that_is_already_waiting(on, postbox, cause):
    on.sweep()
    work(on)
    postbox.replies_by_address["ap@acme.example"] = "451 Try later"
    assert work(on, "2026-04-18") == [0]
    postbox.replies_by_address.clear()
    if cause == "dispute":
        on.sql("UPDATE invoices SET disputed_at = issued_at")
    else:
        settle(on, cause)
    assert work(on, "2026-04-19", "2026-06-01") == [0, 0]


def test_neither_a_zero_total_nor_an_imported_invoice_is_mailed(on, postbox):
    on.subscribe("free", plan="free")
    old = b"number,customer,currency,total,due_date\nOLD-1,acme,EUR,5,2026-03-01"
    assert import_invoices(on.engine, io.BytesIO(old)).created == 1
    on.sweep()
    assert send_backlog(on.engine, BacklogRequest()).count == 0
    assert work(on) == [1]
    with pytest.raises(RefusedError, match="imported"):
        send_invoice(on.engine, "OLD-1")


def test_several_workers_send_each_mail_once(on, postbox):
    for number in range(7):
        another(on, f"c{number}")
    on.sweep()
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: send_due_mail(on.engine), range(4))) == 8
    assert len(set(postbox.recipients)) == len(postbox.recipients) == 8
    assert findings(on) == []


def test_a_crash_in_mid_send_is_listed_and_resent_only_on_request(on, postbox, monkeypatch):
    def crash(*arguments):
        raise SystemExit

    on.sweep()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(delivery, "record_outcome", crash)
        work(on)
    assert (work(on, "2026-04-02"), findings(on)) == ([0], ["mail_unknown"])
    assert send_invoice(on.engine, FIRST).state == "sent"
    assert [mail.state for mail in mail_history(on.engine, FIRST)] == ["unknown", "sent"]
    assert (len(postbox.messages), findings(on)) == (2, [])


def test_a_lost_answer_is_unknown_and_leaves_the_other_mail_waiting(on, postbox):
    another(on, "other")
    on.sweep()
    postbox.hangs_up_after_data = True
    assert work(on) == [0]
    postbox.hangs_up_after_data = False
    assert (work(on), findings(on)) == ([1], ["mail_unknown"])
    assert postbox.recipients == ["ap@acme.example", "ap@other.example"]


@pytest.mark.parametrize(
    ("address", "kind"), [(None, "mail_no_address"), ("gone@acme.example", "mail_refused")]
)
def test_a_missing_or_refused_address_is_a_finding_until_mended(on, postbox, address, kind):
    postbox.replies_by_address["gone@acme.example"] = "550 No such user"
    update_customer(on.engine, "acme", {"email": address})
    another(on, "other")
    on.sweep()
    assert (work(on), findings(on)) == ([1], [kind])
    update_customer(on.engine, "acme", {"email": "new@acme.example"})
    assert (work(on), findings(on)) == ([1], [])


def test_a_refused_mail_is_tried_again_only_when_a_person_asks(on, postbox):
    postbox.replies_by_address["ap@acme.example"] = "550 No such user"
    on.sweep()
    work(on)
    with pytest.raises(RefusedError, match="550 No such user"):
        send_invoice(on.engine, FIRST)
    postbox.replies_by_address.clear()
    assert (work(on, "2026-04-03", "2026-05-01"), findings(on)) == ([0, 0], ["mail_refused"])
    assert (send_invoice(on.engine, FIRST).state, findings(on)) == ("sent", [])


def test_the_server_gets_the_time_that_the_standard_gives_it(on, monkeypatch):
    waits, send = {}, smtplib.SMTP.putcmd

    def note(server, command, arguments=""):
        waits[command.lower()] = server.sock.gettimeout()
        send(server, command, arguments)

    monkeypatch.setattr(smtplib.SMTP, "putcmd", note)
    on.sweep()
    assert work(on) == [1]
    assert [waits[command] for command in ("ehlo", "mail", "rcpt", "data")] == [300, 300, 300, 600]


def test_mail_waits_for_a_server_that_is_down(on):
    with open_postbox() as stopped:
        settings = replace(on.engine.settings, smtp_url=f"smtp://127.0.0.1:{stopped.port}")
    on.sweep()
    assert send_due_mail(replace(on.engine, settings=settings)) == 0
    assert findings(on) == ["mail_server"]
    assert (work(on), findings(on)) == ([1], [])


def test_a_failed_render_delays_no_other_mail(on, postbox, monkeypatch):
    another(on, "other")
    on.sweep()
    real = render.render_pdf
    with monkeypatch.context() as patch:
        patch.setattr(render, "render_pdf", lambda d: 1 / 0 if d.number == FIRST else real(d))
        assert (work(on), findings(on)) == ([1], ["pdf_failed"])
    assert (work(on, "2026-04-02"), findings(on)) == ([1], [])


@pytest.mark.parametrize("limit", ["LINES_MAX", "CHARACTERS_MAX"])
def test_an_invoice_past_the_limit_of_a_pdf_is_a_finding(on, monkeypatch, limit):
    on.sweep()
    monkeypatch.setattr(pdfs, limit, 0)
    with pytest.raises(UnavailableError, match="a PDF takes up to"):
        invoice_pdf(on.engine, FIRST)
    assert (work(on), findings(on)) == ([0], ["pdf_failed"])


@pytest.mark.parametrize(
    "name",
    [r"A\r\nBcc: x@example.com", "=?utf-8?q?A=0D=0ABcc:_x@example.com?=", "Müller <x@y>, 株"],
)
def test_names_stay_text_in_headers(on, postbox, name):
    apply_seller(on, plan(interval="year"), name=name)
    on.sweep()
    work(on)
    [message] = postbox.messages
    assert (postbox.recipients, message["Bcc"]) == (["ap@acme.example"], None)
    assert [a.addr_spec for a in message["From"].addresses] == ["billing@example.com"]
    assert name[-3:] in message["Subject"]


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE mails SET state = 'waiting'",
        "DELETE FROM mails",
        "INSERT INTO mails (invoice, reminder_day, actor, queued_at) VALUES (1, 3, '', now())",
        "INSERT INTO mails (invoice, actor, queued_at) VALUES (1, '', now()), (1, '', now())",
    ],
)
def test_the_schema_refuses_to_send_a_mail_twice(on, change):
    on.sweep()
    work(on, "2026-04-01", "2026-04-18")
    with pytest.raises(psycopg.errors.IntegrityError):
        on.sql(change)


def test_a_mail_that_cannot_be_prepared_delays_no_other(on, postbox, monkeypatch):
    another(on, "zenith")
    on.sweep()
    compose = delivery.compose
    with monkeypatch.context() as patch:
        patch.setattr(
            delivery,
            "compose",
            lambda *parts, to, **more: 1 / 0 if "acme" in to else compose(*parts, to=to, **more),
        )
        assert (work(on), postbox.recipients) == ([1], ["ap@zenith.example"])
    [mail] = on.sql("SELECT problem FROM mails WHERE state = 'waiting'")
    assert "division by zero" in mail.problem
    assert work(on, "2026-04-01T00:15:00Z") == [1]
