"""Closing and reopening the books."""

from onerater.api.frame import Acting, Performing, Preview, commits, new_router
from onerater.closing import closing, history, reopening
from onerater.closing.views import CloseOutcome, CloseRequest, Closings, ReopenRequest
from onerater.core.transactions import Kind

router = new_router("closing")


@router.get("/closings")
def list_closings(engine: Acting) -> Closings:
    """The last closed day, and each closing and reopening."""
    return history.list_closings(engine)


@router.post("/closings")
@commits(Kind.REPEATABLE)
def close_books(engine: Acting, request: CloseRequest, preview: Preview = False) -> CloseOutcome:
    """Runs the audit and the checklist, accrues and locks. On large books it can take a minute."""
    return closing.close_books(engine, request, dry_run=preview)


@router.post("/closings/reopen")
def reopen_books(run: Performing, request: ReopenRequest) -> Closings:
    """Opens that day and all later ones. Their reports and exports can then change."""
    return run(lambda engine: reopening.reopen_books(engine, request))
