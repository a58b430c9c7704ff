"""Looking at usage events: those parked, a customer's own, and those the inbox rejected."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from pydantic import BaseModel, Field

from onerater.catalog.pricebook import BEFORE_FIRST_PRICE
from onerater.core.activity import record_activity
from onerater.core.engine import Engine
from onerater.core.paging import Page
from onerater.errors import InvalidInputError, NotFoundError
from onerater.rating.periods import parse_time
from onerater.usage.ingest import zone_reader

_Key = TypeVar("_Key")
_Text = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]


class ParkedEvent(BaseModel):
    customer: str
    id: str
    meter: str
    time: datetime
    value: str | None
    reason: str

    @property
    def can_be_backdated(self) -> bool:
        return self.reason == BEFORE_FIRST_PRICE


class EventRevision(BaseModel):
    id: str
    revision: int = Field(description="0 as it arrived; each correction or move adds one.")
    meter: str
    time: datetime
    value: str | None
    subscription: str | None
    state: Literal["live", "parked", "void"]
    reason: str | None = Field(description="Why it is parked or void.")
    received_at: datetime
    voided_at: datetime | None
    voided_by: str | None


class RejectedEvent(BaseModel):
    id: int = Field(description="Its place in the inbox, not the event's own id.")
    event: str = Field(description="The JSON as the application wrote it.")
    reason: str


def list_parked(
    engine: Engine, *, customer: str | None = None, after: str | None = None, limit: int = 100
) -> Page[ParkedEvent]:
    last = _read_cursor(after, tuple[_Text, _Text]) if after else ("", "")
    with engine.db.connection() as connection:
        rows = connection.execute(
            f"""
            SELECT p.*, coalesce(e.label, e.value::text) AS value
            FROM (SELECT * FROM parked_events
                  WHERE (customer, id) > (%s, %s) AND customer {"=" if customer else ">"} %s
                  ORDER BY customer, id LIMIT %s) p
            JOIN events e USING (customer, id, revision) ORDER BY p.customer, p.id
            """,
            [*last, customer or "", limit + 1],
        ).fetchall()
    items = [ParkedEvent(**row._asdict()) for row in rows[:limit]]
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
    after: str | None = None,
    limit: int = 100,
) -> Page[EventRevision]:
    """Every revision, by event id. A bare date is midnight in the customer's zone."""
    last = _read_cursor(after, tuple[_Text, int]) if after else ("", 0)
    with engine.db.connection() as connection:
        zone = zone_reader(connection)(customer) or "UTC"
        filters = {
            "e.id = %s": event_id,
            "e.meter = %s": meter,
            "e.time >= %s": since and parse_time(since, zone),
            "e.time < %s": before and parse_time(before, zone),
        }
        chosen = {condition: value for condition, value in filters.items() if value}
        rows = connection.execute(
            f"""
            SELECT e.id, e.revision, e.meter, e.time, coalesce(e.label, e.value::text) AS value,
                   e.subscription, e.received_at, v.voided_at, v.actor AS voided_by,
                   coalesce(v.reason, p.reason) AS reason,
                   CASE WHEN v.event IS NOT NULL THEN 'void'
                        WHEN e.subscription IS NULL THEN 'parked' ELSE 'live' END AS state
            FROM (SELECT * FROM events e
                  WHERE e.customer = %s AND (e.id, e.revision) > (%s, %s)
                    AND {" AND ".join(chosen) or "true"}
                  ORDER BY e.id, e.revision LIMIT %s) e
            LEFT JOIN event_voids v ON v.event = e.seq
            LEFT JOIN parked_events p USING (customer, id, revision)
            ORDER BY e.id, e.revision
            """,
            [customer, *last, *chosen.values(), limit + 1],
        ).fetchall()
    items = [EventRevision(**row._asdict()) for row in rows[:limit]]
    following = _cursor(items[-1].id, items[-1].revision) if len(rows) > limit else None
    return Page[EventRevision](items=items, next=following)


def list_rejected(
    engine: Engine, *, after: str | None = None, limit: int = 100
) -> Page[RejectedEvent]:
    """Events written in an application's transaction, which had no reply to be refused in."""
    [last] = _read_cursor(after, tuple[int]) if after else (0,)
    with engine.db.connection() as connection:
        rows = connection.execute(
            "SELECT id, event::text, rejection AS reason FROM event_inbox"
            " WHERE rejection IS NOT NULL AND id > %s ORDER BY id LIMIT %s",
            [last, limit + 1],
        ).fetchall()
    items = [RejectedEvent(**row._asdict()) for row in rows[:limit]]
    following = _cursor(items[-1].id) if len(rows) > limit else None
    return Page[RejectedEvent](items=items, next=following)


def discard_rejected(engine: Engine, ids: Sequence[int] | None) -> int:
    """None discards them all. The record of activity keeps what each one said."""
    with engine.db.transaction() as connection:
        rows = connection.execute(
            "DELETE FROM event_inbox WHERE rejection IS NOT NULL"
            " AND (%(ids)s::numeric[] IS NULL OR id = ANY(%(ids)s::numeric[]))"
            " RETURNING id, event::text, rejection",
            {"ids": None if ids is None else list(ids)},
        ).fetchall()
        if missing := sorted(set(ids or ()) - {row.id for row in rows}):
            raise NotFoundError(f"There is no rejected event {missing[0]}; nothing was discarded.")
        for row in rows:
            detail = {"event": row.event, "rejection": row.rejection}
            record_activity(connection, engine, "event discarded", f"inbox:{row.id}", **detail)
    return len(rows)


def _cursor(*key: Any) -> str:
    return urlsafe_b64encode(msgspec.json.encode(key)).decode()


def _read_cursor(text: str, shape: type[_Key]) -> _Key:
    try:
        return msgspec.json.decode(urlsafe_b64decode(text), type=shape)
    except (ValueError, msgspec.DecodeError):
        raise InvalidInputError("after must be the `next` of the page before.") from None
