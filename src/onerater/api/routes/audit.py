"""The audit, and the findings that need a person."""

from typing import Annotated

from fastapi import Query
from pydantic import Field

from onerater.api.frame import Acting, commits, new_router
from onerater.audit.derived_findings import refresh_findings
from onerater.audit.report import AuditReport
from onerater.audit.run import audit, last_audit
from onerater.core.paging import PAGE_SIZE_MAX
from onerater.core.transactions import Kind
from onerater.errors import NotFoundError
from onerater.findings import listing
from onerater.findings.listing import Dismissal, FindingPage, FindingView
from onerater.findings.store.findings import FindingFilter

router = new_router("audit")


class _FindingQuery(FindingFilter):
    after: str | None = Field(default=None, description="The `next` of the page before.")
    limit: int = Field(default=100, ge=1, le=PAGE_SIZE_MAX)


@router.post("/audits")
@commits(Kind.REPEATABLE)
def run_audit(engine: Acting) -> AuditReport:
    """Answers when the audit is done, which on large books can take a minute. See `passed`."""
    return audit(engine)


@router.get("/audits/latest")
def get_latest_audit(engine: Acting) -> AuditReport:
    if report := last_audit(engine):
        return report
    raise NotFoundError("No audit has run yet: POST /v1/audits runs one.")


@router.get("/findings")
def list_findings(engine: Acting, query: Annotated[_FindingQuery, Query()]) -> FindingPage:
    """Violations first, then oldest first."""
    if query.after is None:
        refresh_findings(engine)
    return listing.list_findings(engine, query, after=query.after, limit=query.limit)


@router.post("/findings/{id}/dismiss")
def dismiss_finding(engine: Acting, id: int, dismissal: Dismissal) -> FindingView:
    """Accepts it as it stands. It comes back if its amount changes."""
    return listing.dismiss_finding(engine, id, dismissal)
