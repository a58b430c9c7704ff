"""Who changed what."""

from onerater.api.frame import Acting, After, Limit, new_router
from onerater.core import activity
from onerater.core.paging import Page

router = new_router("activity")


@router.get("/activity")
def list_activity(
    engine: Acting, subject: str | None = None, after: After = None, limit: Limit = 100
) -> Page[activity.Activity]:
    """Lists activity, newest first. A subject reads `customer:acme` or `subscription:acme-team`."""
    return activity.list_activity(engine, subject=subject, after=after, limit=limit)
