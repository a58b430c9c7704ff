"""The worker's pass over the mail queue, and what a person can ask of it."""

import time
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from onerater.catalog.days import seller_days
from onerater.catalog.pricebook import load_price_book
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.core.inputs import Input
from onerater.documents.requirements import in_words
from onerater.errors import RefusedError, UnavailableError
from onerater.findings.store.findings import Finding, clear_finding, open_findings, replace_findings
from onerater.idempotency.store.idempotency_keys import find_queued_mail, note_queued_mail
from onerater.invoices.pdfs import refuse_unless_issued_here
from onerater.invoices.store import mail_pulse, mails
from onerater.invoices.store.invoices import find_invoice
from onerater.invoices.withholding import how_to_mend, reasons_to_withhold, withhold_incomplete
from onerater.mail.delivery import deliver
from onerater.mail.findings import KINDS, refresh_mail_findings
from onerater.mail.smtp import ServerError, open_smtp
from onerater.rating.money import format_money
from onerater.receivables.idle_credit import apply_idle_credit
from onerater.subscriptions.store.customers import load_customer

BACKLOG_LISTED_MAX = 1000

_MAILS_PER_PASS = 1_000
# Within the time that a stopping worker grants, so that a restart leaves no mail in doubt.
_PASS_SECONDS_MAX = 12
# Servers limit how many mails one connection may carry.
_MAILS_PER_CONNECTION = 50
# Looking for reminders reads every overdue invoice, so only the first pass of a round does.
_REMINDER_ROUND = timedelta(minutes=10)
_SERVER_FINDING = ("mail_server", "smtp")

_BACKLOG_LISTED = """
    SELECT i.number, i.customer, c.email, i.amount_due, i.currency
    FROM mails m JOIN invoices i ON i.id = m.invoice JOIN customers c ON c.id = i.customer
    WHERE m.id = ANY(%s) ORDER BY i.id
"""


class _Listed(NamedTuple):
    number: str
    customer: str
    email: str | None
    amount_due: Decimal
    currency: str


class MailView(BaseModel):
    kind: Literal["document", "reminder"]
    reminder_day: int | None = Field(description="Days after the due date.")
    state: mails.MailState
    recipient: str | None
    cc: list[str] = Field(description="The further recipients that the mail server took.")
    problem: str | None
    actor: str
    queued_at: datetime
    attempted_at: datetime | None


class BacklogRequest(Input):
    issued_from: date | None = None


class BacklogInvoice(BaseModel):
    number: str
    customer: str
    email: str | None
    amount_due: str
    currency: str


class Backlog(BaseModel):
    count: int
    withheld: int = Field(description="Further invoices, which lack required details.")
    invoices: list[BacklogInvoice] = Field(description=f"The first {BACKLOG_LISTED_MAX}.")
    is_queued: bool


def send_due_mail(engine: Engine) -> int:
    """Sends mail for a short while and returns how many went. Several passes may run at once."""
    with engine.db.connection() as connection:
        if engine.settings.smtp_url is None:
            mail_pulse.forget_pulse(connection)
            for kind in (*KINDS, _SERVER_FINDING[0]):
                replace_findings(connection, engine.now(), kind, [])
            return 0
        may_remind = not mail_pulse.has_pulse_in_round(connection, engine.now(), _REMINDER_ROUND)
        mail_pulse.record_pulse(connection, engine.now())
        mails.mark_abandoned(connection)
        mails.cancel_needless(connection)
        book = load_price_book(connection)
        if book.version and may_remind:
            apply_idle_credit(connection, engine)
            now, days = engine.now(), seller_days(book)
            reminder_days = book.seller.reminder_days
            mails.queue_reminders(connection, now, days.day_of(now), days.zone, reminder_days)
        ready = mails.ready_to_send(connection, engine.now(), _MAILS_PER_PASS)
        mail_ids = withhold_incomplete(connection, ready)
        sent = _send_all(connection, engine, mail_ids)
        refresh_mail_findings(connection, engine.now())
    return sent


def send_invoice(engine: Engine, number: str) -> MailView:
    """Mails the document now, whether or not it went before. Reminders follow from it.

    A retry under the same key only reports on the mail that the first attempt queued.
    """
    with engine.db.connection_for_calls_to("the mail server") as connection:
        mails.mark_abandoned(connection)
        earlier = engine.request_key and find_queued_mail(connection, engine.request_key)
        mail_id = earlier or _queue_and_deliver(connection, engine, number)
        mail = mails.load_mail(connection, mail_id)
    if mail.is_refused:
        raise RefusedError(f"{number} was not sent to {mail.recipient}: {mail.problem}")
    if mail.state == "waiting" and mail.problem:
        raise UnavailableError(f"{number} was not sent, and will be tried again: {mail.problem}")
    return _view(mail)


def send_backlog(engine: Engine, request: BacklogRequest) -> Backlog:
    """Queues the open invoices that were issued while mail was off."""
    # The backlog can be looked at before mail is turned on.
    if is_queued := not engine.is_preview:
        _refuse_unless_on(engine)
    with engine.db.transaction() as connection:
        issued_from = request.issued_from or date.min
        backlog = mails.queue_backlog(connection, issued_from, engine.actor, engine.now())
        queued = withhold_incomplete(connection, backlog)
        rows = fetch_all(connection, _Listed, _BACKLOG_LISTED, [queued[:BACKLOG_LISTED_MAX]])
        if queued:
            record_activity(connection, engine, "mail backlog queued", "mail", count=len(queued))
    invoices = [
        BacklogInvoice.model_validate(
            row._asdict() | {"amount_due": format_money(row.amount_due, row.currency)}
        )
        for row in rows
    ]
    withheld = len(backlog) - len(queued)
    return Backlog(count=len(queued), withheld=withheld, invoices=invoices, is_queued=is_queued)


def mail_history(engine: Engine, number: str) -> list[MailView]:
    """Lists the document's mails, the oldest first."""
    with engine.db.connection() as connection:
        return list(map(_view, mails.mails_of(connection, find_invoice(connection, number).id)))


def _send_all(connection: Connection, engine: Engine, mail_ids: Sequence[int]) -> int:
    sent, deadline = 0, time.monotonic() + _PASS_SECONDS_MAX
    try:
        for start in range(0, len(mail_ids), _MAILS_PER_CONNECTION):
            with open_smtp(engine.settings) as server:
                for mail_id in mail_ids[start : start + _MAILS_PER_CONNECTION]:
                    sent += deliver(connection, engine, server, mail_id)
                    if time.monotonic() > deadline:
                        break
            if time.monotonic() > deadline:
                break
    except ServerError as error:
        remedy = "Mail waits and goes by itself once this is mended; check with: onerater doctor"
        open_findings(connection, engine.now(), [Finding(*_SERVER_FINDING, str(error), remedy)])
    else:
        # A pass with nothing to try proves nothing while a mail still waits for its retry.
        if mail_ids or not mails.any_awaits_retry(connection):
            clear_finding(connection, engine.now(), *_SERVER_FINDING)
    return sent


def _queue_and_deliver(connection: Connection, engine: Engine, number: str) -> int:
    invoice = find_invoice(connection, number)
    refuse_unless_issued_here(invoice)
    _refuse_unless_on(engine)
    if load_customer(connection, invoice.customer).email is None:
        raise RefusedError(f"Customer {invoice.customer!r} has no email address; add one.")
    if missing := reasons_to_withhold(connection, [invoice.id]).get(invoice.id):
        reissued = invoice.number if invoice.kind == "invoice" else None
        remedy = how_to_mend(missing, invoice.customer, reissued)
        raise RefusedError(f"{number} cannot be mailed without {in_words(missing)}. {remedy}")
    with open_smtp(engine.settings) as server:
        mail_id = _queue_again(connection, engine, invoice.id, invoice.number)
        try:
            deliver(connection, engine, server, mail_id)
        finally:
            refresh_mail_findings(connection, engine.now())
    return mail_id


def _queue_again(connection: Connection, engine: Engine, invoice_id: int, number: str) -> int:
    with connection.transaction():
        mail_id = mails.queue_again(connection, invoice_id, engine.actor, engine.now())
        if mail_id is None:
            raise RefusedError(f"{number} is being mailed at this moment.")
        record_activity(connection, engine, "invoice mailed", f"invoice:{number}")
        if engine.request_key:
            note_queued_mail(connection, engine.request_key, mail_id)
    return mail_id


def _view(mail: mails.Mail) -> MailView:
    return MailView(kind="document" if mail.reminder_day is None else "reminder", **mail._asdict())


def _refuse_unless_on(engine: Engine) -> None:
    if engine.settings.smtp_url is None:
        raise RefusedError("Mail is off: set ONERATER_SMTP_URL and ONERATER_MAIL_FROM.")
