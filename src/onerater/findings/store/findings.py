"""Opening and clearing findings, inside the caller's transaction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection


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
