"""The list of what needs a person."""

from datetime import datetime

from pydantic import BaseModel, Field

from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input, Text
from onerater.core.paging import Page, id_after
from onerater.core.unchanged import refuse_if_changed
from onerater.errors import NotFoundError, RefusedError
from onerater.findings.kinds import RESTORED
from onerater.findings.store.findings import (
    FindingFilter,
    StoredFinding,
    choose_findings,
    count_by_kind,
    find_open_finding,
    mark_dismissed,
)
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


class Dismissal(Input):
    reason: Text


def list_findings(
    engine: Engine,
    which: FindingFilter | None = None,
    *,
    after: str | None = None,
    limit: int = 100,
) -> FindingPage:
    """Lists violations first, then the oldest. Call `refresh_findings` before, to be up to date."""
    with engine.db.connection() as connection:
        return read_findings(connection, which or FindingFilter(), after, limit)


def read_findings(
    connection: Connection, which: FindingFilter, after: str | None, limit: int
) -> FindingPage:
    rows = choose_findings(connection, which, id_after(after), limit + 1)
    kinds = count_by_kind(connection, which)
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
    """Returns the `edits` of a form that dismisses it."""
    return {f"finding:{finding.id}": {"cause": f"“{finding.cause}”", "amount": finding.amount}}


def dismiss_finding(engine: Engine, finding_id: int, request: Dismissal) -> FindingView:
    """Accepts it as it stands. It comes back if its cause grows, or if it clears and recurs."""
    with engine.db.transaction() as connection:
        mark_dismissed(connection, finding_id, engine.now())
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


def _open_finding(connection: Connection, finding_id: int) -> StoredFinding:
    if row := find_open_finding(connection, finding_id):
        return row
    raise NotFoundError(f"There is no open finding {finding_id}; it may have cleared.")


def _view(row: StoredFinding) -> FindingView:
    amount = None
    if row.amount is not None and row.currency is not None:
        amount = format_money(row.amount, row.currency)
    return FindingView.model_validate(row._asdict() | {"amount": amount})
