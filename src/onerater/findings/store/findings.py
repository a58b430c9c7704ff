"""The findings table. Findings are opened and cleared inside the caller's transaction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from pydantic import Field

from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column, find_one
from onerater.core.inputs import Input, Text
from onerater.findings.kinds import IS_VIOLATION


@dataclass(frozen=True)
class Finding:
    kind: str
    # With the kind, it names one cause: usually the id of the thing at fault.
    subject: str
    cause: str
    # The command or API call that settles it.
    remedy: str
    customer: str | None = None
    subscription: str | None = None
    amount: Decimal | None = None
    currency: str | None = None
    # Any measures of the cause besides its amount, as in {"events": 3}.
    size: Mapping[str, Decimal | int] = field(default_factory=dict)


class StoredFinding(NamedTuple):
    id: int
    kind: str
    subject: str
    cause: str
    remedy: str
    customer: str | None
    subscription: str | None
    amount: Decimal | None
    currency: str | None
    opened_at: datetime
    dismissed_at: datetime | None
    is_violation: bool


class KindCount(NamedTuple):
    kind: str
    is_violation: bool
    total: int


class FindingFilter(Input):
    kind: Text | None = None
    customer: Text | None = None
    subscription: Text | None = None
    is_violation: bool | None = None
    dismissed: bool = Field(default=False, description="List the dismissed ones instead.")


# The subject of the finding that stands for all those of its kind that are not listed.
THE_REST = "..."

# A dismissed finding returns when any measure rises, or its amount moves away from zero.
_HAS_GROWN = """
    coalesce(excluded.amount, 0) NOT BETWEEN least(findings.amount, 0)
                                         AND greatest(findings.amount, 0)
    OR findings.size IS NOT NULL AND EXISTS (
        SELECT FROM jsonb_each_text(excluded.size)
        WHERE value::numeric > coalesce((findings.size ->> key)::numeric, 0))
"""

_OPEN = f"""
    INSERT INTO findings (kind, subject, cause, remedy, customer, subscription, amount, currency,
                          size, opened_at)
    SELECT DISTINCT ON (kind, subject) *, %s FROM json_to_recordset(%s) AS f (
        kind text, subject text, cause text, remedy text, customer text, subscription text,
        amount numeric, currency text, size jsonb)
    ORDER BY kind, subject
    ON CONFLICT (kind, subject) WHERE cleared_at IS NULL DO UPDATE
    SET cause = excluded.cause, remedy = excluded.remedy, amount = excluded.amount,
        size = excluded.size,
        dismissed_at = CASE WHEN NOT ({_HAS_GROWN}) THEN findings.dismissed_at END
    WHERE (findings.cause, findings.remedy, findings.amount, findings.size)
          IS DISTINCT FROM (excluded.cause, excluded.remedy, excluded.amount, excluded.size)
"""

_COLUMNS = f"{', '.join(StoredFinding._fields[:-1])}, {IS_VIOLATION} AS is_violation"
_CHOSEN = f"""
    cleared_at IS NULL AND (dismissed_at IS NOT NULL) = %(dismissed)s
    AND (%(customer)s::text IS NULL OR customer = %(customer)s)
    AND (%(subscription)s::text IS NULL OR subscription = %(subscription)s)
    AND (%(is_violation)s::boolean IS NULL OR {IS_VIOLATION} = %(is_violation)s)
"""


def open_findings(connection: Connection, now: datetime, findings: Sequence[Finding]) -> None:
    """Opens each finding, or brings its wording up to date if it is open already."""
    if findings:
        connection.execute(_OPEN, [now, as_json(findings)])


def clear_finding(connection: Connection, now: datetime, kind: str, subject: str) -> None:
    connection.execute(
        "UPDATE findings SET cleared_at = %s"
        " WHERE kind = %s AND subject = %s AND cleared_at IS NULL",
        [now, kind, subject],
    )


def replace_findings(
    connection: Connection, now: datetime, kind: str, findings: Sequence[Finding]
) -> None:
    """Makes `findings` the whole of what is open for `kind`, so the rest clear themselves."""
    open_findings(connection, now, findings)
    connection.execute(
        "UPDATE findings SET cleared_at = %s WHERE kind = %s AND cleared_at IS NULL"
        " AND subject NOT IN (SELECT unnest(%s::text[]))",
        [now, kind, text_array(finding.subject for finding in findings)],
    )


def replace_findings_of_subscriptions(
    connection: Connection,
    now: datetime,
    subscriptions: Iterable[str],
    kinds: Iterable[str],
    findings: Sequence[Finding],
) -> None:
    """Makes `findings` the whole of what is open of these kinds for these subscriptions."""
    open_findings(connection, now, findings)
    connection.execute(
        """
        UPDATE findings SET cleared_at = %s
        WHERE subscription = ANY(%s::text[]) AND cleared_at IS NULL AND kind = ANY(%s::text[])
          AND (kind, subject) NOT IN (
              SELECT * FROM json_to_recordset(%s) AS f (kind text, subject text))
        """,
        [now, text_array(subscriptions), text_array(kinds), as_json(findings)],
    )


def clear_older_findings(
    connection: Connection, now: datetime, kind: str, opened_by: datetime, but: Iterable[str]
) -> None:
    """Clears those that were open by that time, except for the subjects in `but`."""
    connection.execute(
        "UPDATE findings SET cleared_at = %s WHERE kind = %s AND cleared_at IS NULL"
        " AND opened_at <= %s AND subject <> ALL(%s::text[])",
        [now, kind, opened_by, text_array(but)],
    )


def clear_findings_unless(connection: Connection, now: datetime, kind: str, causes: str) -> None:
    """Clears all of that kind, unless the query `causes` gives a row, in one statement."""
    connection.execute(
        "UPDATE findings f SET cleared_at = %s WHERE kind = %s AND cleared_at IS NULL"
        f" AND NOT EXISTS ({causes})",
        [now, kind],
    )


def mark_dismissed(connection: Connection, finding_id: int, now: datetime) -> None:
    connection.execute(
        "UPDATE findings SET dismissed_at = coalesce(dismissed_at, %s) WHERE id = %s",
        [now, finding_id],
    )


def open_subjects(connection: Connection, kind: str) -> list[str]:
    query = "SELECT subject FROM findings WHERE kind = %s AND cleared_at IS NULL"
    return fetch_column(connection, str, query, [kind])


def subscriptions_with_findings(connection: Connection, kinds: list[str]) -> list[str]:
    """Returns the subscription of each open finding of these kinds."""
    query = "SELECT subscription FROM findings WHERE cleared_at IS NULL AND kind = ANY(%s)"
    return fetch_column(connection, str, query, [kinds])


def open_kinds(connection: Connection, prefix: str) -> set[str]:
    """Returns the kinds with this prefix that have a finding which is not cleared."""
    query = "SELECT DISTINCT kind FROM findings WHERE cleared_at IS NULL AND starts_with(kind, %s)"
    return set(fetch_column(connection, str, query, [prefix]))


def find_open_finding(connection: Connection, finding_id: int) -> StoredFinding | None:
    query = f"SELECT {_COLUMNS} FROM findings WHERE id = %s AND cleared_at IS NULL"
    return find_one(connection, StoredFinding, query, [finding_id])


def choose_findings(
    connection: Connection, which: FindingFilter, after: int | None, limit: int
) -> list[StoredFinding]:
    """Returns those that follow the id `after`: violations first, then the oldest first."""
    query = f"""
        SELECT {_COLUMNS} FROM findings
        WHERE {_CHOSEN} AND (%(kind)s::text IS NULL OR kind = %(kind)s)
          AND (%(after)s::bigint IS NULL OR (NOT {IS_VIOLATION}, id) >
               (SELECT NOT {IS_VIOLATION}, id FROM findings WHERE id = %(after)s::bigint))
        ORDER BY NOT {IS_VIOLATION}, id LIMIT %(limit)s
    """
    parameters = {**dict(which), "after": after, "limit": limit}
    return fetch_all(connection, StoredFinding, query, parameters)


def count_by_kind(connection: Connection, which: FindingFilter) -> list[KindCount]:
    """Counts the chosen findings of every kind, whichever kind the filter names."""
    query = (
        f"SELECT kind, {IS_VIOLATION} AS is_violation, count(*) AS total FROM findings"
        f" WHERE {_CHOSEN} GROUP BY kind ORDER BY kind"
    )
    return fetch_all(connection, KindCount, query, dict(which))
