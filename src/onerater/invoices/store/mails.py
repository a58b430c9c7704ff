"""The mails table: every mail of a document, from when it is owed until its outcome is known."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from typing import Literal, NamedTuple

from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.locks import LockFamily
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_one, fetch_value, find_value
from onerater.invoices.store.mail_pulse import HAS_PULSE

MailState = Literal["waiting", "sending", "sent", "unknown", "cancelled", "withheld"]


class Mail(NamedTuple):
    reminder_day: int | None
    state: MailState
    recipient: str | None
    cc: list[str]
    problem: str | None
    is_refused: bool
    actor: str
    queued_at: datetime
    attempted_at: datetime | None


class Queued(NamedTuple):
    id: int
    invoice: int


class Withheld(NamedTuple):
    id: int
    missing: list[str]
    problem: str


# True of `invoices i` that are ours, still open, and were never asked to be mailed.
BACKLOG = """
    i.status = 'open' AND i.series IS NOT NULL AND i.catalog_version IS NOT NULL
    AND NOT EXISTS (SELECT FROM mails m WHERE m.invoice = i.id)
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

_SELECT = f"SELECT {', '.join(Mail._fields)} FROM mails"


def load_mail(connection: Connection, mail_id: int) -> Mail:
    return fetch_one(connection, Mail, f"{_SELECT} WHERE id = %s", [mail_id])


def mails_of(connection: Connection, invoice_id: int) -> list[Mail]:
    return fetch_all(connection, Mail, f"{_SELECT} WHERE invoice = %s ORDER BY id", [invoice_id])


def ready_to_send(connection: Connection, now: datetime, limit: int) -> list[Queued]:
    """Returns the oldest waiting mails that have an address.

    A mail that was put off waits for its time, and one that was refused for a person, unless the
    address has changed since.
    """
    query = """
        SELECT m.id, m.invoice
        FROM mails m JOIN invoices i ON i.id = m.invoice JOIN customers c ON c.id = i.customer
        WHERE m.state = 'waiting' AND c.email IS NOT NULL
          AND (m.recipient <> c.email
               OR (NOT m.is_refused AND (m.retry_at IS NULL OR m.retry_at <= %s)))
        ORDER BY m.id LIMIT %s
    """
    return fetch_all(connection, Queued, query, [now, limit])


def any_awaits_retry(connection: Connection) -> bool:
    query = (
        "SELECT 1 FROM mails WHERE state = 'waiting' AND retry_at IS NOT NULL"
        " AND NOT is_refused LIMIT 1"
    )
    return find_value(connection, int, query) is not None


def queue_documents(
    connection: Connection,
    invoice_ids: Iterable[int],
    now: datetime,
    *,
    is_mail_on: bool,
    pulse_since: datetime,
    in_any_case: Iterable[int],
) -> list[Queued]:
    """Queues new documents if mail is on or has had a pulse, and otherwise those `in_any_case`.

    A credit note is left out if the invoice that it credits was withheld.
    """
    query = f"""
        INSERT INTO mails (invoice, actor, queued_at)
        SELECT id, 'system', %(now)s FROM invoices i
        WHERE id = ANY(%(ids)s::bigint[])
          AND (%(is_mail_on)s OR {HAS_PULSE} OR id = ANY(%(in_any_case)s::bigint[]))
          AND (credits IS NULL OR (SELECT bool_and(state = 'withheld') FROM mails
                                   WHERE invoice = i.credits) IS NOT TRUE)
        ORDER BY id
        RETURNING id, invoice
    """
    parameters = {
        "ids": text_array(map(str, invoice_ids)),
        "in_any_case": text_array(map(str, in_any_case)),
        "now": now,
        "is_mail_on": is_mail_on,
        "pulse_since": pulse_since,
    }
    return fetch_all(connection, Queued, query, parameters)


def queue_backlog(
    connection: Connection, issued_from: date, actor: str, now: datetime
) -> list[Queued]:
    query = f"""
        INSERT INTO mails (invoice, actor, queued_at) SELECT i.id, %s, %s FROM invoices i
        WHERE {BACKLOG} AND i.issue_date >= %s ORDER BY i.id
        ON CONFLICT DO NOTHING RETURNING id, invoice
    """
    return fetch_all(connection, Queued, query, [actor, now, issued_from])


def queue_reminders(
    connection: Connection, now: datetime, today: date, zone: str, days: Sequence[int]
) -> None:
    """Queues a reminder for each open invoice that has reached one of `days` after its due date.

    A day that is not later than the invoice's last mail is covered by that mail, and of the days
    since then only the latest counts: downtime never sends several.
    """
    connection.execute(
        """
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
        """,
        {"now": now, "today": today, "zone": zone, "days": list(days)},
    )


def queue_again(connection: Connection, invoice_id: int, actor: str, now: datetime) -> int | None:
    """Queues the document and returns its mail's id, or None if it is being sent right now.

    A mail of it that still waits becomes the one asked for, so only one goes.
    """
    query = """
        INSERT INTO mails (invoice, actor, queued_at) VALUES (%s, %s, %s)
        ON CONFLICT (invoice) WHERE state IN ('waiting', 'sending') DO UPDATE
        SET reminder_day = NULL, problem = NULL, retry_at = NULL, is_refused = false
        WHERE mails.state = 'waiting'
        RETURNING id
    """
    return find_value(connection, int, query, [invoice_id, actor, now])


def never_mail(
    connection: Connection, invoice_id: int, why: str, actor: str, now: datetime
) -> None:
    """Replaces the document's mails with a cancelled one, which keeps it out of the backlog."""
    connection.execute("DELETE FROM mails WHERE invoice = %s", [invoice_id])
    connection.execute(
        "INSERT INTO mails (invoice, state, actor, queued_at, problem)"
        " VALUES (%s, 'cancelled', %s, %s, %s)",
        [invoice_id, actor, now, why],
    )


def mark_withheld(connection: Connection, mails: Sequence[Withheld]) -> None:
    if mails:
        connection.execute(
            "UPDATE mails m SET state = 'withheld', missing = w.missing, problem = w.problem"
            " FROM json_to_recordset(%s) AS w (id bigint, missing text[], problem text)"
            " WHERE m.id = w.id AND m.id = ANY(%s::bigint[]) AND m.state = 'waiting'",
            [as_json(m._asdict() for m in mails), text_array(str(m.id) for m in mails)],
        )


def cancel_needless(connection: Connection) -> None:
    """Cancels reminders that are no longer due, and stuck mail of invoices that are settled.

    An invoice that was settled although its mail could not go has reached its reader another way.
    """
    connection.execute(
        f"""
        UPDATE mails m SET state = 'cancelled' FROM invoices i
        WHERE m.state = 'waiting' AND {UNUSUAL} AND i.id = m.invoice AND i.kind = 'invoice' AND CASE
            WHEN m.reminder_day IS NOT NULL THEN i.status <> 'open' OR i.disputed_at IS NOT NULL
            ELSE i.status <> 'open' AND (
                m.is_refused OR (SELECT email IS NULL FROM customers c WHERE c.id = i.customer))
            END
        """
    )


@contextmanager
def lock_mail(connection: Connection, mail_id: int) -> Iterator[bool]:
    """Tries the lock that a sender keeps from before its claim until the outcome is stored.

    The lock dies with its owner, which is how a crash is told from a slow server.
    """
    key = [LockFamily.MAIL.value, mail_id]
    if not fetch_value(connection, bool, "SELECT pg_try_advisory_lock(%s, %s::integer)", key):
        yield False
        return
    try:
        yield True
    finally:
        connection.execute("SELECT pg_advisory_unlock(%s, %s::integer)", key)


def mark_abandoned(connection: Connection) -> None:
    """Marks as unknown each mail that is being sent although nobody has its lock."""
    connection.execute(
        """
        WITH sending AS MATERIALIZED (SELECT id FROM mails WHERE state = 'sending')
        UPDATE mails SET state = 'unknown', problem = 'the sender stopped in mid-send'
        WHERE state = 'sending'
          AND id IN (SELECT id FROM sending WHERE pg_try_advisory_xact_lock(%s, id::integer))
        """,
        [LockFamily.MAIL.value],
    )


def claim_mail(connection: Connection, mail_id: int, recipient: str, now: datetime) -> bool:
    """Marks it as being sent. False if it no longer waits, or is a reminder that is not due."""
    query = """
        UPDATE mails m SET state = 'sending', attempted_at = %s, recipient = %s
        FROM invoices i
        WHERE m.id = %s AND m.state = 'waiting' AND i.id = m.invoice
          AND (m.reminder_day IS NULL OR (i.status = 'open' AND i.disputed_at IS NULL))
        RETURNING m.id
    """
    return find_value(connection, int, query, [now, recipient, mail_id]) is not None


def put_back(
    connection: Connection,
    mail_id: int,
    recipient: str,
    problem: str,
    now: datetime,
    retry_at: datetime | None,
) -> None:
    """Lets a mail that did not go wait again. Without `retry_at` it counts as refused."""
    connection.execute(
        "UPDATE mails SET state = 'waiting', attempted_at = %s, recipient = %s, problem = %s,"
        " is_refused = %s, retry_at = %s WHERE id = %s AND state IN ('waiting', 'sending')",
        [now, recipient, problem, retry_at is None, retry_at, mail_id],
    )


def record_outcome(
    connection: Connection,
    mail_id: int,
    state: Literal["sent", "unknown"],
    problem: str | None,
    cc: Sequence[str] = (),
    cc_refused: Sequence[str] = (),
) -> None:
    connection.execute(
        "UPDATE mails SET state = %s, problem = %s, is_refused = false, retry_at = NULL,"
        " cc = %s, cc_refused = %s WHERE id = %s",
        [state, problem, list(cc), list(cc_refused), mail_id],
    )
