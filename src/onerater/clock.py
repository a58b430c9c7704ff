"""The one source of the current time."""

from dataclasses import dataclass
from datetime import UTC, datetime
from time import sleep
from typing import Protocol, runtime_checkable


class Clock(Protocol):
    def now(self) -> datetime: ...


@runtime_checkable
class SleepingClock(Protocol):
    """A clock on which time can be waited for. Nothing waits on any other."""

    def sleep(self, seconds: float) -> None: ...


class SystemClock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        sleep(seconds)


@dataclass
class ManualClock:
    """Stands still until `time` is set; for tests and simulations."""

    time: datetime

    def now(self) -> datetime:
        return self.time
