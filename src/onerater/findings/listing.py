"""The list of what needs a person."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input, Text
from onerater.core.paging import Page
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import InvalidInputError, NotFoundError, RefusedError
from onerater.findings.kinds import IS_VIOLATION, RESTORED
from onerater.rating.money import format_money


class FindingView(BaseModel):
    id: int
    kind: str
    subject: str
    is_violation: bool = Field(description="The books are wrong, and `audit` fails.")
    cause: str
    remedy: str
    customer: str | None
    subscription: str | None
    amount: str | None
    currency: str | None
    opened_at: datetime
    dismissed_at: datetime | None

    @property
    def can_be_dismissed(self) -> bool:
        return self.kind != RESTORED


class FindingPage(Page[FindingView]):
    counts: dict[str, int] = Field(
        description="By kind, over all pages and whatever kind is asked."
    )
    violations: int = Field(description="How many of those make `audit` fail.")


class FindingFilter(Input):
    kind: Text | None = None
    customer: Text | None = None
    subscription: Text | None = None
    is_violation: bool | None = None
    dismissed: bool = Field(default=False, description="List the dismissed ones instead.")


class Dismissal(Input):
    reason: Text


_CHOSEN = f"""
    cleared_at IS NULL AND (dismissed_at IS NOT NULL) = %(dismissed)s
    AND (%(customer)s::text IS NULL OR customer = %(customer)s)
    AND (%(subscription)s::text IS NULL OR subscription = %(subscription)s)
    AND (%(is_violation)s::boolean IS NULL OR {IS_VIOLATION} = %(is_violation)s)
"""
_COLUMNS = f"*, {IS_VIOLATION} AS is_violation"


def list_findings(
    engine: Engine,
    which: FindingFilter | None = None,
    *,
    after: str | None = None,
    limit: int = 100,
) -> FindingPage:
    """Violations first, then oldest first. Call `refresh_findings` before, to be up to date."""
    with engine.db.connection() as connection:
        return read_findings(connection, which or FindingFilter(), after, limit)


def read_findings(
    connection: Connection, which: FindingFilter, after: str | None, limit: int
) -> FindingPage:
    if after is not None and not (after.isascii() and after.isdigit() and len(after) < 19):
        raise InvalidInputError("`after` must be the `next` of the page before.")
    rows = connection.execute(
        f"""
        SELECT {_COLUMNS} FROM findings
        WHERE {_CHOSEN} AND (%(kind)s::text IS NULL OR kind = %(kind)s)
          AND (%(after)s::bigint IS NULL OR (NOT {IS_VIOLATION}, id) >
               (SELECT NOT {IS_VIOLATION}, id FROM findings WHERE id = %(after)s::bigint))
        ORDER BY NOT {IS_VIOLATION}, id LIMIT %(limit)s + 1
        """,
        {**dict(which), "after": after, "limit": limit},
    ).fetchall()
    kinds = connection.execute(
        f"SELECT kind, {IS_VIOLATION} AS is_violation, count(*) AS total FROM findings"
        f" WHERE {_CHOSEN} GROUP BY kind ORDER BY kind",
        dict(which),
    ).fetchall()
    return FindingPage(
        items=[_view(row) for row in rows[:limit]],
        next=str(rows[limit - 1].id) if len(rows) > limit else None,
        counts={row.kind: row.total for row in kinds},
        violations=sum(row.total for row in kinds if row.is_violation),
    )


def get_finding(engine: Engine, finding_id: int) -> FindingView:
    with engine.db.connection() as connection:
        return _view(_open_finding(connection, finding_id))


def finding_seen(finding: FindingView) -> dict[str, dict[str, object]]:
    """The `edits` of a form that dismisses it."""
    return {f"finding:{finding.id}": {"cause": f"“{finding.cause}”", "amount": finding.amount}}


def dismiss_finding(engine: Engine, finding_id: int, request: Dismissal) -> FindingView:
    """Accepts it as it stands. It comes back if its cause grows, or if it clears and recurs."""
    with engine.db.transaction() as connection:
        connection.execute(
            "UPDATE findings SET dismissed_at = coalesce(dismissed_at, %s) WHERE id = %s",
            [engine.now(), finding_id],
        )
        row = _open_finding(connection, finding_id)
        if not _view(row).can_be_dismissed:
            raise RefusedError("Billing would stay paused unseen. Confirm the restore instead.")
        for subject, values in finding_seen(_view(row)).items():
            refuse_if_changed(engine, subject, values)
        record_activity(
            connection,
            engine,
            "finding dismissed",
            f"finding:{finding_id}",
            kind=row.kind,
            cause=row.cause,
            reason=request.reason,
        )
    return _view(row)


def _open_finding(connection: Connection, finding_id: int) -> Any:
    query = f"SELECT {_COLUMNS} FROM findings WHERE id = %s AND cleared_at IS NULL"
    if row := connection.execute(query, [finding_id]).fetchone():
        return row
    raise NotFoundError(f"There is no open finding {finding_id}; it may have cleared.")


def _view(row: Any) -> FindingView:
    has_amount = row.amount is not None and row.currency is not None
    amount = format_money(row.amount, row.currency) if has_amount else None
    return FindingView(**row._asdict() | {"amount": amount})
