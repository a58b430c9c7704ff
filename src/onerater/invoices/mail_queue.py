"""Which mail is owed. Nothing here talks to a mail server."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta

from onerater.catalog.days import seller_days
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.invoices.withholding import reasons_to_withhold, withhold, withhold_incomplete

PULSE_AGE_MAX = timedelta(minutes=15)
_REMINDER_ROUND = timedelta(minutes=10)

# Ours, and never asked to be mailed. An open invoice is the only kind that anybody still needs.
BACKLOG = """
    i.status = 'open' AND i.series IS NOT NULL AND i.catalog_version IS NOT NULL
    AND NOT EXISTS (SELECT FROM mails m WHERE m.invoice = i.id)
"""

# A reminder's day that is not later than the invoice's last mail is covered by that mail, and of
# the days since then only the latest counts: downtime never sends several.
_QUEUE_REMINDERS = """
    INSERT INTO mails (invoice, reminder_day, actor, queued_at)
    SELECT i.id, due.day, 'system', %(now)s FROM invoices i,
    LATERAL (SELECT max(day) AS day FROM unnest(%(days)s::integer[]) day
             WHERE i.due_date + day <= %(today)s) due,
    LATERAL (SELECT max(attempted_at) AS at FROM mails m
             WHERE m.invoice = i.id AND m.state IN ('sent', 'unknown')) last
    WHERE i.status = 'open' AND i.due_date <= %(today)s AND i.disputed_at IS NULL
      AND NOT EXISTS (SELECT FROM mails m WHERE m.invoice = i.id AND m.state = 'withheld')
      AND i.due_date + due.day > (last.at AT TIME ZONE %(zone)s)::date
      AND last.at <= %(now)s - interval '1 day'
    ORDER BY i.id
    ON CONFLICT DO NOTHING
"""

# The few waiting mails that are anything but a first attempt with an address. At month end the
# others are as many as the invoices, too many to join to them on every pass.
UNUSUAL = """
    m.id = ANY(ARRAY(
        SELECT id FROM mails
        WHERE state = 'waiting' AND (reminder_day IS NOT NULL OR attempted_at IS NOT NULL)
        UNION ALL
        SELECT w.id FROM customers c JOIN invoices i ON i.customer = c.id
                                     JOIN mails w ON w.invoice = i.id
        WHERE c.email IS NULL AND w.state = 'waiting'))
"""

# An invoice that was settled although its mail could not go has reached its reader some other way.
_CANCEL_NEEDLESS = f"""
    UPDATE mails m SET state = 'cancelled' FROM invoices i
    WHERE m.state = 'waiting' AND {UNUSUAL} AND i.id = m.invoice AND i.kind = 'invoice' AND CASE
        WHEN m.reminder_day IS NOT NULL THEN i.status <> 'open' OR i.disputed_at IS NOT NULL
        ELSE i.status <> 'open'
             AND (m.is_refused OR (SELECT email IS NULL FROM customers c WHERE c.id = i.customer))
        END
"""


def queue_issued(connection: Connection, engine: Engine, invoice_ids: Sequence[int | None]) -> None:
    """Called as documents are issued, which is the only time we can tell whether mail is on.

    It is on if this process has SMTP configured, or a worker that has is running. An incomplete
    document is withheld either way, since its finding also concerns whoever sends it by hand. A
    credit note is not mailed if the invoice that it credits was withheld.
    """
    reasons = reasons_to_withhold(connection, filter(None, invoice_ids))
    queued = connection.execute(
        """
        INSERT INTO mails (invoice, actor, queued_at)
        SELECT id, 'system', %(now)s FROM invoices i
        WHERE id = ANY(%(ids)s::bigint[])
          AND (%(is_configured)s OR EXISTS (SELECT FROM mail_pulse WHERE seen_at > %(recently)s)
               OR id = ANY(%(incomplete)s::bigint[]))
          AND (credits IS NULL OR (SELECT bool_and(state = 'withheld') FROM mails
                                   WHERE invoice = i.credits) IS NOT TRUE)
        ORDER BY id
        RETURNING id, invoice
        """,
        {
            "ids": text_array(map(str, invoice_ids)),
            "incomplete": text_array(map(str, reasons)),
            "now": engine.now(),
            "is_configured": engine.settings.smtp_url is not None,
            "recently": engine.now() - PULSE_AGE_MAX,
        },
    )
    withhold(connection, queued.fetchall(), reasons)


def queue_backlog(
    connection: Connection, engine: Engine, issued_from: date | None
) -> tuple[list[int], int]:
    """Returns the mails that will go, and how many more were withheld."""
    mails = connection.execute(
        f"""
        INSERT INTO mails (invoice, actor, queued_at) SELECT i.id, %s, %s FROM invoices i
        WHERE {BACKLOG} AND i.issue_date >= %s ORDER BY i.id
        ON CONFLICT DO NOTHING RETURNING id, invoice
        """,
        [engine.actor, engine.now(), issued_from or date.min],
    ).fetchall()
    queued = withhold_incomplete(connection, mails)
    return queued, len(mails) - len(queued)


def is_new_round(connection: Connection, now: datetime) -> bool:
    """Whether no pass has run in these ten minutes. Ask before recording the pulse."""
    [(is_new,)] = connection.execute(
        "SELECT NOT EXISTS (SELECT FROM mail_pulse WHERE date_bin(%(round)s, seen_at, 'epoch')"
        " = date_bin(%(round)s, %(now)s, 'epoch')) AS is_new",
        {"round": _REMINDER_ROUND, "now": now},
    )
    return bool(is_new)


def record_pulse(connection: Connection, engine: Engine) -> None:
    if engine.settings.smtp_url is None:
        connection.execute("DELETE FROM mail_pulse")
    else:
        connection.execute(
            "INSERT INTO mail_pulse (seen_at) VALUES (%s)"
            " ON CONFLICT (is_only_row) DO UPDATE SET seen_at = excluded.seen_at",
            [engine.now()],
        )


def queue_reminders(connection: Connection, now: datetime, book: PriceBook) -> None:
    calendar, days = seller_days(book), list(book.seller.reminder_days)
    connection.execute(
        _QUEUE_REMINDERS,
        {"now": now, "today": calendar.day_of(now), "zone": calendar.zone, "days": days},
    )


def cancel_needless(connection: Connection) -> None:
    connection.execute(_CANCEL_NEEDLESS)


def sendable(connection: Connection, now: datetime, limit: int) -> list[int]:
    """The next mails to send. Those among them that must not go are withheld instead.

    A mail that was put off waits for its time, and one that was refused for a person, unless the
    address has changed since.
    """
    rows = connection.execute(
        """
        SELECT m.id, m.invoice
        FROM mails m JOIN invoices i ON i.id = m.invoice JOIN customers c ON c.id = i.customer
        WHERE m.state = 'waiting' AND c.email IS NOT NULL
          AND (m.recipient <> c.email
               OR (NOT m.is_refused AND (m.retry_at IS NULL OR m.retry_at <= %s)))
        ORDER BY m.id LIMIT %s
        """,
        [now, limit],
    )
    return withhold_incomplete(connection, rows.fetchall())
