"""Sending one mail, at most once."""

import logging
import smtplib
from datetime import datetime, timedelta
from email.message import EmailMessage
from typing import NamedTuple

from onerater.core.db.failures import first_line, is_outage
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_pairs
from onerater.core.engine import Engine
from onerater.errors import UnavailableError
from onerater.invoices.document import seller_at_issue
from onerater.invoices.einvoices import NoEinvoiceError, einvoice_to_mail, goes_by_a_network
from onerater.invoices.pdfs import stored_pdf
from onerater.invoices.store.invoices import INVOICE, Invoice
from onerater.invoices.store.mails import claim_mail, lock_mail, put_back, record_outcome
from onerater.mail.copies import address_copies
from onerater.mail.messages import compose
from onerater.mail.smtp import (
    NotTakenError,
    OutcomeUnknownError,
    ServerError,
    transmit,
    wire_address,
)

_RETRY_AFTER = timedelta(minutes=15)

_WAITING = f"""
    SELECT {INVOICE}, m.id, m.reminder_day IS NOT NULL AS is_reminder, c.email, c.cc
    FROM mails m JOIN invoices i ON i.id = m.invoice JOIN customers c ON c.id = i.customer
    WHERE m.id = %s AND m.state = 'waiting' AND c.email IS NOT NULL
"""

_log = logging.getLogger(__name__)


class _Mail(NamedTuple):
    id: int
    is_reminder: bool
    email: str
    cc: list[str] | None


def deliver(connection: Connection, engine: Engine, server: smtplib.SMTP, mail_id: int) -> bool:
    """Sends the mail if it still waits, and tells whether this call sent it.

    Raises `ServerError` when further mail would fail as well.
    """
    with lock_mail(connection, mail_id) as is_ours:
        if is_ours and (waiting := fetch_pairs(connection, Invoice, _Mail, _WAITING, [mail_id])):
            return _send(connection, engine, server, *waiting[0])
    return False


def _send(
    connection: Connection, engine: Engine, server: smtplib.SMTP, invoice: Invoice, mail: _Mail
) -> bool:
    try:
        to = wire_address(mail.email)
        cc, refused = address_copies(server, to, mail.cc or ())
        now = engine.now()
        message = _prepare(
            connection, engine, invoice, to, list(cc.values()), mail.is_reminder, now
        )
        if not claim_mail(connection, mail.id, mail.email, now):
            return False
        turned_down = transmit(server, engine.settings, to, message, list(cc.values()))
    except NotTakenError as error:
        _put_back(connection, engine, mail, error, is_refused=error.is_permanent)
    except ServerError as error:
        _put_back(connection, engine, mail, error)
        raise
    except UnavailableError as error:
        _put_back(connection, engine, mail, error)
    except OutcomeUnknownError as error:
        record_outcome(connection, mail.id, "unknown", str(error))
        # Going on could leave every waiting mail in doubt.
        doubt = f"The mail of {invoice.number} may or may not have gone: {error}"
        raise ServerError(doubt) from None
    else:
        refused |= {own: why for own, address in cc.items() if (why := turned_down.get(address))}
        problem = "; ".join(f"no copy went to {each} ({why})" for each, why in refused.items())
        copied = [each for each in cc if each not in refused]
        record_outcome(connection, mail.id, "sent", problem or None, copied, list(refused))
        return True
    return False


def _prepare(
    connection: Connection,
    engine: Engine,
    invoice: Invoice,
    to: str,
    cc: list[str],
    is_reminder: bool,
    now: datetime,
) -> EmailMessage:
    """Composes the mail with its PDF. What fails here puts this mail back, and stops no other."""
    try:
        # The account to pay into is the one on the attached invoice.
        seller, pdf = seller_at_issue(connection, invoice), stored_pdf(connection, engine, invoice)
        message = compose(
            engine.settings,
            seller,
            invoice,
            pdf,
            to=to,
            cc=cc,
            is_reminder=is_reminder,
            is_copy=goes_by_a_network(connection, invoice),
            now=now,
        )
        # With a reminder, the buyer's system would take it for a second invoice.
        if not is_reminder and (xml := einvoice_to_mail(connection, engine, invoice)):
            message.add_attachment(xml.content, "application", "xml", filename=xml.file_name)
        return message
    except NoEinvoiceError as error:
        raise UnavailableError(str(error)) from None
    except Exception as error:
        if is_outage(error) or isinstance(error, NotTakenError):
            raise
        _log.exception("Could not prepare the mail of %s", invoice.number)
        raise UnavailableError(f"it could not be prepared: {first_line(error)}") from error


def _put_back(
    connection: Connection,
    engine: Engine,
    mail: _Mail,
    error: Exception,
    *,
    is_refused: bool = False,
) -> None:
    now = engine.now()
    retry_at = None if is_refused else now + _RETRY_AFTER
    put_back(connection, mail.id, mail.email, str(error), now, retry_at)
