"""Mail that needs a person. Each finding is found afresh, so it clears itself."""

import shlex
from datetime import datetime
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.findings.store.findings import Finding, replace_findings
from onerater.invoices.store.mails import BACKLOG, UNUSUAL

KINDS = ("mail_no_address", "mail_refused", "mail_copy_refused", "mail_unknown", "mail_backlog")

# A mail that the server keeps putting off for a day is as good as refused.
_STUCK = f"""
    SELECT i.customer, c.email, count(*) AS documents, min(i.number) AS number,
           max(m.problem) AS problem
    FROM mails m JOIN invoices i ON i.id = m.invoice JOIN customers c ON c.id = i.customer
    WHERE m.state = 'waiting' AND {UNUSUAL} AND (c.email IS NULL OR (m.recipient = c.email
          AND (m.is_refused OR m.attempted_at > m.queued_at + interval '1 day')))
    GROUP BY i.customer, c.email
"""

# It clears once a later mail reaches all of them, or the customer no longer has that address.
_COPY_REFUSED = """
    SELECT DISTINCT ON (i.customer) i.number, i.customer, m.recipient, m.problem
    FROM mails m JOIN invoices i ON i.id = m.invoice JOIN customers c ON c.id = i.customer
    WHERE m.cc_refused <> '{}' AND m.cc_refused && c.cc AND NOT EXISTS (
        SELECT FROM invoices own JOIN mails later ON later.invoice = own.id
        WHERE own.customer = i.customer AND later.id > m.id AND later.state = 'sent')
    ORDER BY i.customer, m.id DESC
"""

_UNKNOWN = """
    SELECT i.number, i.customer, m.recipient, m.problem
    FROM mails m JOIN invoices i ON i.id = m.invoice
    WHERE m.state = 'unknown' AND (i.status = 'open' OR i.kind = 'credit_note') AND NOT EXISTS (
        SELECT FROM mails later WHERE later.invoice = i.id AND later.id > m.id
                                  AND later.state = 'sent')
"""

# What was issued before mail was ever on is expected to be unsent; a later gap is not.
_MISSED = f"""
    SELECT count(*) AS documents, max(i.number) AS number FROM invoices i
    WHERE {BACKLOG}
      AND i.id > (SELECT invoice FROM mails WHERE actor = 'system' AND state <> 'withheld'
                  ORDER BY id LIMIT 1)
    HAVING count(*) > 0
"""


class _Stuck(NamedTuple):
    customer: str
    email: str | None
    documents: int
    number: str
    problem: str | None


class _Attempt(NamedTuple):
    number: str
    customer: str
    recipient: str | None
    problem: str | None


class _Missed(NamedTuple):
    documents: int
    number: str


def refresh_mail_findings(connection: Connection, now: datetime) -> None:
    found = [
        *_stuck(connection),
        *_copies_refused(connection),
        *_unknown(connection),
        *_missed(connection),
    ]
    for kind in KINDS:
        replace_findings(connection, now, kind, [f for f in found if f.kind == kind])


def _stuck(connection: Connection) -> list[Finding]:
    findings = []
    for row in fetch_all(connection, _Stuck, _STUCK):
        what = row.number + (f" and {row.documents - 1} more" if row.documents > 1 else "")
        kind, why = "mail_no_address", "the customer has no email address"
        remedy = f"onerater customers update {shlex.quote(row.customer)} --email ADDRESS"
        if row.email:
            kind, why = "mail_refused", f"mail to {row.email} is not taken ({row.problem})"
            again = f"onerater invoices send {shlex.quote(row.number)}"
            remedy = f"Correct the address: {remedy}. If it is right, try again: {again}"
        cause = f"{what} cannot be mailed: {why}."
        size = {"documents": row.documents}
        findings.append(Finding(kind, row.customer, cause, remedy, row.customer, size=size))
    return findings


def _copies_refused(connection: Connection) -> list[Finding]:
    return [
        Finding(
            "mail_copy_refused",
            row.customer,
            f"{row.number} went to {row.recipient}, but {row.problem}.",
            f"Correct the addresses: onerater customers update {shlex.quote(row.customer)} --cc "
            f"ADDRESSES. To send it to all again: onerater invoices send {shlex.quote(row.number)}",
            row.customer,
        )
        for row in fetch_all(connection, _Attempt, _COPY_REFUSED)
    ]


def _unknown(connection: Connection) -> list[Finding]:
    return [
        Finding(
            "mail_unknown",
            row.number,
            f"The mail of {row.number} to {row.recipient} may or may not have gone: {row.problem}.",
            f"If the mail server's log lacks it: onerater invoices send {row.number}",
            row.customer,
        )
        for row in fetch_all(connection, _Attempt, _UNKNOWN)
    ]


def _missed(connection: Connection) -> list[Finding]:
    return [
        Finding(
            "mail_backlog",
            "backlog",
            f"Open invoices were issued while mail was off and have not been sent: "
            f"{row.documents}, up to {row.number}.",
            "Send them, after a dry run if you like: onerater mail send-backlog",
            size={"documents": row.documents},
        )
        for row in fetch_all(connection, _Missed, _MISSED)
    ]
