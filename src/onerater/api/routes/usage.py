"""Looking at usage events, and correcting them."""

from decimal import Decimal
from typing import Annotated

from fastapi import Query, Response
from pydantic import BaseModel, Field, StrictBool, StrictInt, StringConstraints

from onerater.api.editing import edits, set_etag
from onerater.api.frame import Acting, After, Limit, new_router
from onerater.core.inputs import Id, Input, Text
from onerater.core.paging import Page
from onerater.usage import corrections, listing
from onerater.usage.breakdown import UsageBreakdown, break_usage_down
from onerater.usage.views import EventRevision, ParkedEvent, RejectedEvent

router = new_router("usage")

# An event's id and label are exactly as they were sent, spaces included.
_AsSent = Annotated[str, StringConstraints(strip_whitespace=False)]
_By = Annotated[tuple[str, ...], Query(description="By default each meter's dimensions.")]
_Where = Annotated[tuple[str, ...], Query(description="Properties, each as in `country=DE`.")]


class Voiding(Input):
    ids: Annotated[list[_AsSent], Field(min_length=1)]
    reason: Text


class Replacement(Input):
    """Fields that are left out stay as they are."""

    reason: Text
    value: _AsSent | StrictInt | Decimal | None = None
    time: Text | None = None
    meter: Id | None = None
    subscription: Id | None = None
    properties: dict[_AsSent, _AsSent | StrictBool | StrictInt | Decimal | None] | None = Field(
        default=None, description="They replace all of the event's."
    )


class Discarding(Input):
    ids: Annotated[list[Annotated[int, Field(ge=1, lt=2**63)]], Field(min_length=1)]


class Changed(BaseModel):
    changed: int = Field(description="How many events this request changed.")


@router.get("/customers/{id}/events")
def list_events(
    engine: Acting,
    id: str,
    response: Response,
    event_id: str | None = None,
    meter: str | None = None,
    since: str | None = None,
    before: str | None = None,
    where: _Where = (),
    after: After = None,
    limit: Limit = 100,
) -> Page[EventRevision]:
    """Every revision, by event id. With only an `event_id`, the reply has that event's ETag."""
    page = listing.list_events(
        engine,
        id,
        event_id=event_id,
        meter=meter,
        since=since,
        before=before,
        where=where,
        after=after,
        limit=limit,
    )
    if event_id and page.items and not (meter or since or before or where or page.next):
        set_etag(response, corrections.editable_content(page.items[-1]))
    return page


@router.post("/customers/{id}/events/void")
def void_events(engine: Acting, id: str, voiding: Voiding) -> Changed:
    """Voids events.

    The originals stay. What was billed for them is credited on the next invoice.
    """
    return Changed(changed=corrections.void_events(engine, id, voiding.ids, voiding.reason))


@router.post(
    "/customers/{id}/events/{event_id}/replace", dependencies=edits("event:{id}/{event_id}")
)
def replace_event(engine: Acting, id: str, event_id: str, replacement: Replacement) -> Changed:
    """Replaces an event.

    The original stays. The difference is credited or charged on the next invoice.
    """
    changes = replacement.model_dump(exclude_unset=True, exclude={"reason"})
    is_changed = corrections.replace_event(engine, id, event_id, changes, replacement.reason)
    return Changed(changed=int(is_changed))


@router.get("/subscriptions/{id}/usage/breakdown")
def get_usage_breakdown(
    engine: Acting, id: str, meter: str | None = None, by: _By = (), at: str | None = None
) -> UsageBreakdown:
    """Quantities by the events' properties, in the period that was running `at`, or the latest."""
    return break_usage_down(engine, id, meter=meter, by=by, at=at)


@router.get("/usage/parked")
def list_parked(
    engine: Acting, customer: str | None = None, after: After = None, limit: Limit = 100
) -> Page[ParkedEvent]:
    """Events that no subscription takes yet. They are billed once one does."""
    return listing.list_parked(engine, customer=customer, after=after, limit=limit)


@router.get("/usage/rejected")
def list_rejected(engine: Acting, after: After = None, limit: Limit = 100) -> Page[RejectedEvent]:
    """Events written in an application's own transaction that turned out to be malformed."""
    return listing.list_rejected(engine, after=after, limit=limit)


@router.post("/usage/rejected/discard")
def discard_rejected(engine: Acting, discarding: Discarding) -> Changed:
    return Changed(changed=listing.discard_rejected(engine, discarding.ids))
