"""The one source of the current time: the database's clock, whichever host asks."""

import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Protocol, runtime_checkable

from onerater.core.db.pool import Database
from onerater.core.db.rows import fetch_value

_READ_AGAIN_SECONDS = 1
# Both go on counting while the machine sleeps: the first on Linux, the second on macOS.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock(Protocol):
    def now(self) -> datetime: ...


@runtime_checkable
class SleepingClock(Protocol):
    """A clock on which time can be waited for. Nothing waits on any other."""

    def sleep(self, seconds: float) -> None: ...


def steady_seconds() -> float:
    """Counts real seconds from an arbitrary start, however anyone sets the date."""
    return time.clock_gettime(_STEADY)


class Reading(NamedTuple):
    """What a clock showed, and the `steady_seconds` at which it did."""

    time: datetime
    taken_at: float

    def carried_forward(self) -> datetime:
        return self.time + timedelta(seconds=steady_seconds() - self.taken_at)


class DatabaseClock:
    """Asks the database at most once a second, and counts on from its last answer."""

    def __init__(self, db: Database) -> None:
        self._db, self._asking = db, threading.Lock()
        with db.connection() as connection:
            shown = fetch_value(connection, datetime, "SELECT clock_timestamp()")
        self._asked_at = steady_seconds()
        self._reading = Reading(shown, self._asked_at)

    def now(self) -> datetime:
        if self._is_stale() and self._asking.acquire(timeout=_READ_AGAIN_SECONDS):
            try:
                if self._is_stale():
                    self._read_again()
            finally:
                self._asking.release()
        return self._reading.carried_forward()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def _is_stale(self) -> bool:
        return abs(steady_seconds() - self._asked_at) >= _READ_AGAIN_SECONDS

    def _read_again(self) -> None:
        began_at = steady_seconds()
        shown = self._db.time_if_at_hand()
        self._asked_at = steady_seconds()
        if shown:
            # The answer may be as old as the round trip, so a count within that needs no mending.
            latest = shown + timedelta(seconds=self._asked_at - began_at)
            counted = self._reading.carried_forward()
            self._reading = Reading(max(shown, min(counted, latest)), self._asked_at)


class SystemClock:
    """This host's own clock, for what never reaches the books."""

    def now(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


@dataclass
class ManualClock:
    """Stands still until `time` is set; for tests and simulations."""

    time: datetime

    def now(self) -> datetime:
        return self.time
