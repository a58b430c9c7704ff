"""Sending one mail, at most once."""

import logging
import smtplib
from datetime import datetime, timedelta
from email.message import EmailMessage
from typing import Any

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.failures import first_line, is_outage
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import UnavailableError
from onerater.invoices.pdfs import stored_pdf
from onerater.mail.messages import compose
from onerater.mail.smtp import (
    NotTakenError,
    OutcomeUnknownError,
    ServerError,
    transmit,
    wire_address,
)

_RETRY_AFTER = timedelta(minutes=15)

# A sender holds its mail's lock from before the claim until the outcome is stored. The lock dies
# with its holder, which is how a crash is told from a slow server.
_LOCKS = 1869505930

_CLAIM = """
    UPDATE mails m SET state = 'sending', attempted_at = %(now)s, recipient = %(to)s
    FROM invoices i
    WHERE m.id = %(id)s AND m.state = 'waiting' AND i.id = m.invoice
      AND (m.reminder_day IS NULL OR (i.status = 'open' AND i.disputed_at IS NULL))
    RETURNING m.id
"""

_log = logging.getLogger(__name__)


def deliver(connection: Connection, engine: Engine, server: smtplib.SMTP, mail_id: int) -> bool:
    """True if this call sent it. Raises `ServerError` when further mail would fail as well."""
    key = [_LOCKS, mail_id]
    [(is_ours,)] = connection.execute("SELECT pg_try_advisory_lock(%s, %s::integer)", key)
    if not is_ours:
        return False
    try:
        mail = connection.execute(
            """
            SELECT i.*, m.id AS mail_id, m.reminder_day, c.email
            FROM mails m JOIN invoices i ON i.id = m.invoice JOIN customers c ON c.id = i.customer
            WHERE m.id = %s AND m.state = 'waiting' AND c.email IS NOT NULL
            """,
            [mail_id],
        ).fetchone()
        return mail is not None and _send(connection, engine, server, mail)
    finally:
        connection.execute("SELECT pg_advisory_unlock(%s, %s::integer)", key)


def mark_abandoned(connection: Connection) -> None:
    connection.execute(
        """
        WITH sending AS MATERIALIZED (SELECT id FROM mails WHERE state = 'sending')
        UPDATE mails SET state = 'unknown', problem = 'the sender stopped in mid-send'
        WHERE state = 'sending'
          AND id IN (SELECT id FROM sending WHERE pg_try_advisory_xact_lock(%s, id::integer))
        """,
        [_LOCKS],
    )


def _send(connection: Connection, engine: Engine, server: smtplib.SMTP, mail: Any) -> bool:
    try:
        to = wire_address(mail.email)
        now = engine.now()
        message = _prepare(connection, engine, mail, to, now)
        claim = {"id": mail.mail_id, "now": now, "to": mail.email}
        if not connection.execute(_CLAIM, claim).fetchone():
            return False
        transmit(server, engine.settings, to, message)
    except NotTakenError as error:
        _put_back(connection, engine, mail, error, is_refused=error.is_permanent)
    except ServerError as error:
        _put_back(connection, engine, mail, error)
        raise
    except UnavailableError as error:
        _put_back(connection, engine, mail, error)
    except OutcomeUnknownError as error:
        _settle(connection, mail, "unknown", str(error))
        # Going on could leave every waiting mail in doubt.
        raise ServerError(f"The mail of {mail.number} may or may not have gone: {error}") from None
    else:
        _settle(connection, mail, "sent", None)
        return True
    return False


def _prepare(
    connection: Connection, engine: Engine, mail: Any, to: str, now: datetime
) -> EmailMessage:
    """Whatever fails here puts this mail back, and holds up no other."""
    try:
        # The account to pay into is the one on the attached invoice.
        seller = load_price_book(connection).versions[mail.catalog_version].catalog.seller
        pdf, is_reminder = stored_pdf(connection, engine, mail), mail.reminder_day is not None
        return compose(engine.settings, seller, mail, pdf, to=to, is_reminder=is_reminder, now=now)
    except Exception as error:
        if is_outage(error) or isinstance(error, NotTakenError):
            raise
        _log.exception("Could not prepare the mail of %s", mail.number)
        raise UnavailableError(f"it could not be prepared: {first_line(error)}") from error


def _put_back(
    connection: Connection, engine: Engine, mail: Any, error: Exception, *, is_refused: bool = False
) -> None:
    retry_at = None if is_refused else engine.now() + _RETRY_AFTER
    connection.execute(
        "UPDATE mails SET state = 'waiting', attempted_at = %s, recipient = %s, problem = %s,"
        " is_refused = %s, retry_at = %s WHERE id = %s AND state IN ('waiting', 'sending')",
        [engine.now(), mail.email, str(error), is_refused, retry_at, mail.mail_id],
    )


def _settle(connection: Connection, mail: Any, state: str, problem: str | None) -> None:
    connection.execute(
        "UPDATE mails SET state = %s, problem = %s, is_refused = false, retry_at = NULL"
        " WHERE id = %s",
        [state, problem, mail.mail_id],
    )
