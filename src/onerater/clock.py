"""The one source of the current time."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol


class Clock(Protocol):
    def now(self) -> datetime: ...


class SystemClock:
    def now(self) -> datetime:
        return datetime.now(UTC)


@dataclass
class ManualClock:
    """Stands still until `time` is set; for tests and simulations."""

    time: datetime

    def now(self) -> datetime:
        return self.time
