"""Looking at usage events: those parked, a customer's own, and those the inbox rejected."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from typing import Annotated, TypeVar

import msgspec

from onerater.core.activity import record_activity
from onerater.core.engine import Engine
from onerater.core.paging import Page
from onerater.errors import InvalidInputError, NotFoundError
from onerater.rating.periods import parse_time
from onerater.usage.ingest import zone_reader
from onerater.usage.properties import read_pairs
from onerater.usage.store.event_inbox import delete_rejected, rejected_page
from onerater.usage.store.events.revisions import revisions_page
from onerater.usage.store.parked_events import parked_page
from onerater.usage.views import EventRevision, ParkedEvent, RejectedEvent

_Key = TypeVar("_Key")
_Text = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]


def list_parked(
    engine: Engine, *, customer: str | None = None, after: str | None = None, limit: int = 100
) -> Page[ParkedEvent]:
    last = _read_cursor(after, tuple[_Text, _Text]) if after else ("", "")
    with engine.db.connection() as connection:
        rows = parked_page(connection, customer, last, limit + 1)
    items = rows[:limit]
    following = _cursor(items[-1].customer, items[-1].id) if len(rows) > limit else None
    return Page[ParkedEvent](items=items, next=following)


def list_events(
    engine: Engine,
    customer: str,
    *,
    event_id: str | None = None,
    meter: str | None = None,
    since: str | None = None,
    before: str | None = None,
    where: Sequence[str] = (),
    after: str | None = None,
    limit: int = 100,
) -> Page[EventRevision]:
    """Lists every revision, by event id. A bare date is midnight in the customer's zone.

    Each of `where` is a property that the events must have, as in `country=DE`.
    """
    last = _read_cursor(after, tuple[_Text, int]) if after else ("", 0)
    with engine.db.connection() as connection:
        zone = zone_reader(connection)(customer) or "UTC"
        rows = revisions_page(
            connection,
            customer,
            last,
            limit + 1,
            event_id=event_id,
            meter=meter,
            since=parse_time(since, zone) if since else None,
            before=parse_time(before, zone) if before else None,
            properties=read_pairs(where),
        )
    items = rows[:limit]
    following = _cursor(items[-1].id, items[-1].revision) if len(rows) > limit else None
    return Page[EventRevision](items=items, next=following)


def list_rejected(
    engine: Engine, *, after: str | None = None, limit: int = 100
) -> Page[RejectedEvent]:
    """Lists the bad events in the inbox, which had no reply to be refused in."""
    [last] = _read_cursor(after, tuple[int]) if after else (0,)
    with engine.db.connection() as connection:
        rows = rejected_page(connection, last, limit + 1)
    items = rows[:limit]
    following = _cursor(items[-1].id) if len(rows) > limit else None
    return Page[RejectedEvent](items=items, next=following)


def discard_rejected(engine: Engine, ids: Sequence[int] | None) -> int:
    """Deletes rejected events, or all of them for None. The activity keeps what each one said."""
    with engine.db.transaction() as connection:
        rows = delete_rejected(connection, ids)
        if missing := sorted(set(ids or ()) - {row.id for row in rows}):
            raise NotFoundError(f"There is no rejected event {missing[0]}; nothing was discarded.")
        for row in rows:
            detail = {"event": row.event, "rejection": row.reason}
            record_activity(connection, engine, "event discarded", f"inbox:{row.id}", **detail)
    return len(rows)


def _cursor(*key: str | int) -> str:
    return urlsafe_b64encode(msgspec.json.encode(key)).decode()


def _read_cursor(text: str, shape: type[_Key]) -> _Key:
    try:
        return msgspec.json.decode(urlsafe_b64decode(text), type=shape)
    except (ValueError, msgspec.DecodeError):
        raise InvalidInputError("after must be the `next` of the page before.") from None
