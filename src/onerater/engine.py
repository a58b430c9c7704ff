"""What every operation needs: the database, the clock, the settings and who is acting."""

from dataclasses import dataclass, replace
from datetime import datetime

from onerater.clock import Clock, SystemClock
from onerater.db.connect import open_database
from onerater.db.pool import Database
from onerater.settings import Settings


@dataclass(frozen=True)
class Engine:
    db: Database
    clock: Clock
    settings: Settings
    actor: str = "system"

    @classmethod
    def open(cls, settings: Settings | None = None, clock: Clock | None = None) -> "Engine":
        settings = settings or Settings.from_environment()
        return cls(open_database(settings), clock or SystemClock(), settings)

    def now(self) -> datetime:
        return self.clock.now()

    def acting_as(self, actor: str) -> "Engine":
        return replace(self, actor=actor)

    def close(self) -> None:
        self.db.close()
