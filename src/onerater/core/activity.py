"""The record of who changed what."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.paging import Page
from onerater.core.store.activity import add_activity, latest_activity
from onerater.errors import InvalidInputError


class Change(BaseModel):
    old: Any
    new: Any


class Activity(BaseModel):
    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    detail: dict[str, Any]
    changes: dict[str, Change] = Field(description="Each field that was set, replaced or emptied.")

    def summary(self) -> list[str]:
        """Returns what changed and any further detail, a phrase for each."""
        phrases = {
            name: f"{as_phrase(change.old)} → {as_phrase(change.new)}"
            for name, change in self.changes.items()
        }
        # Earlier versions kept only a customer's new values, with null for an emptied one.
        unsaid = () if self.action == "customer updated" else ("empty", "no")
        for name, value in self.detail.items():
            if (text := as_phrase(value)) not in unsaid:
                phrases.setdefault(name, text)
        return [f"{name.replace('_', ' ')}: {text}" for name, text in phrases.items()]


def record_activity(
    connection: Connection, engine: Engine, action: str, subject: str, /, **detail: object
) -> None:
    """Records an action, in the transaction that takes it. A subject reads `customer:acme`."""
    record_change(connection, engine, action, subject, {}, {}, **detail)


def record_change(
    connection: Connection,
    engine: Engine,
    action: str,
    subject: str,
    before: Mapping[str, object],
    after: Mapping[str, object],
    /,
    **detail: object,
) -> None:
    """Records an activity, with the old and the new value of each field that differs."""
    changes = {
        name: {"old": before.get(name), "new": after.get(name)}
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    }
    add_activity(connection, engine.now(), engine.actor, action, subject, detail, changes)


def list_activity(
    engine: Engine, *, subject: str | None = None, after: str | None = None, limit: int = 100
) -> Page[Activity]:
    """Lists the activity, newest first."""
    if after and not (after.isascii() and after.isdigit() and len(after) < 19):
        raise InvalidInputError("after must be the `next` of the page before.")
    with engine.db.connection() as connection:
        rows = latest_activity(connection, subject=subject, before_id=after, limit=limit + 1)
    items = [Activity(**row._asdict()) for row in rows[:limit]]
    return Page[Activity](items=items, next=str(items[-1].id) if len(rows) > limit else None)


def as_phrase(value: object) -> str:
    """Words a JSON value without its brackets."""
    match value:
        case None | []:
            return "empty"
        case bool():
            return "yes" if value else "no"
        case list():
            return ", ".join(map(as_phrase, value))
        case dict():
            pairs = ((name, each) for name, each in value.items() if each is not None)
            return " ".join(f"{name.replace('_', ' ')} {as_phrase(each)}" for name, each in pairs)
    return str(value)
