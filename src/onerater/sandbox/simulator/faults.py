"""Ways for a call to go wrong, and the choice of which calls do."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Literal


@dataclass(frozen=True)
class Fault:
    """What the caller is told, and what really happens."""

    reply: Literal["rate_limit", "lock_timeout", "server_error", "drop"]
    effect: Literal["none", "partial", "full", "delayed"] = "none"
    lines: int = 1
    delay: timedelta = timedelta(minutes=5)

    def __post_init__(self) -> None:
        if self.reply not in ("rate_limit", "lock_timeout", "server_error", "drop"):
            raise ValueError(f"unknown reply {self.reply!r}")
        if self.effect not in ("none", "partial", "full", "delayed"):
            raise ValueError(f"unknown effect {self.effect!r}")
        if self.reply in ("rate_limit", "lock_timeout") and self.effect != "none":
            raise ValueError("a call answered with 429 never takes effect")


FaultHook = Callable[[str, str], Fault | None]


class FaultQueue:
    """Faults waiting for a call that matches them."""

    def __init__(self) -> None:
        self._waiting: list[tuple[str | None, str, Fault]] = []
        self._lock = threading.Lock()

    def add(self, fault: Fault, method: str | None, path: str, times: int) -> None:
        with self._lock:
            self._waiting += [(method and method.upper(), path, fault)] * times

    def take(self, method: str, path: str) -> Fault | None:
        with self._lock:
            for position, (wanted_method, pattern, fault) in enumerate(self._waiting):
                if wanted_method in (None, method) and fnmatchcase(path, pattern):
                    del self._waiting[position]
                    return fault
        return None
