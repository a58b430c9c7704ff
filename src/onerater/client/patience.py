"""How long the sender of events goes on retrying."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onerater.client.transport import UnreachableError

# A restart or a busy moment is not worth a line in the application's log.
_QUIET_SECONDS = 5

_log = logging.getLogger("onerater.client")


class Patience:
    """Decides how long to go on retrying, for one thread at a time.

    Whoever waits sits out one outage, not one for each event.
    """

    def __init__(self, retry_seconds: float, exit_seconds: float) -> None:
        self._retry_seconds, self._exit_seconds = retry_seconds, exit_seconds
        self._exit_deadline: float | None = None
        self._has_warned = self._has_given_up = False

    @contextmanager
    def request(self, *, is_one_of_many: bool) -> Iterator[Callable[[float, str], float]]:
        """Gives the `patience` for one request.

        One of many that a program waits for in turn gets a single attempt while an outage lasts
        that has been sat out already.
        """
        if self._has_given_up and self._exit_deadline is not None:
            raise UnreachableError("The program is exiting, and the server is away.", None)
        is_single = is_one_of_many and self._has_given_up
        try:
            yield (lambda spent, cause: 0) if is_single else self._seconds_left
        except UnreachableError:
            self._has_given_up = True
            raise
        self._has_warned = self._has_given_up = False

    def _seconds_left(self, spent: float, cause: str) -> float:
        left = self._retry_seconds - spent
        if is_exiting():
            self._exit_deadline = self._exit_deadline or time.monotonic() + self._exit_seconds
            left = min(left, self._exit_deadline - time.monotonic())
        if spent >= _QUIET_SECONDS and left > 0 and not self._has_warned:
            self._has_warned = True
            _log.warning("Usage events wait in memory, for up to %.0f s more: %s", left, cause)
        return left


def is_exiting() -> bool:
    return not threading.main_thread().is_alive()
