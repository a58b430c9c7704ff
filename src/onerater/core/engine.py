"""What every operation needs: the database, the clock, the settings and who is acting."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from onerater.core.clock import Clock, DatabaseClock
from onerater.core.db.connect import open_database
from onerater.core.db.pool import Database
from onerater.core.settings import Settings


class RequestKey(NamedTuple):
    """What a request and its retries share: an Idempotency-Key, or a form's token."""

    # Whose it is.
    scope: str
    key: str


@dataclass(frozen=True)
class Seen:
    """What the person who acts had before them: a form's values, or a preview."""

    # By subject, then by name.
    facts: dict[str, dict[str, str]]
    previewed_at: datetime | None = None
    # The last event that the preview counted.
    watermark: int | None = None
    # The subjects that the operation has found unchanged so far.
    checked: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Engine:
    db: Database
    clock: Clock
    settings: Settings
    actor: str = "system"
    seen: Seen | None = None
    # Whatever is written will be rolled back, so nothing may leave the database.
    is_preview: bool = False
    # Set if the operation commits by itself, and may be retried under this key.
    request_key: RequestKey | None = None

    @classmethod
    def open(cls, settings: Settings | None = None, clock: Clock | None = None) -> "Engine":
        settings = settings or Settings.from_environment()
        return cls.on(open_database(settings), settings, clock)

    @classmethod
    def on(cls, db: Database, settings: Settings, clock: Clock | None = None) -> "Engine":
        return cls(db, clock or DatabaseClock(db), settings)

    def now(self) -> datetime:
        return self.clock.now()

    def effective_at(self) -> datetime:
        """Returns when a change takes effect: now, or when it was previewed, if it was."""
        return (self.seen and self.seen.previewed_at) or self.now()

    def having_seen(self, facts: dict[str, dict[str, str]]) -> "Engine":
        return replace(self, seen=Seen(facts))

    def acting_as(self, actor: str) -> "Engine":
        return replace(self, actor=actor)

    def close(self) -> None:
        self.db.close()
