"""Words that findings share."""

import shlex
from datetime import datetime

from onerater.rating.periods import format_time


def command(*words: object) -> str:
    """A command that can be pasted into a shell, whatever the ids in it hold."""
    return shlex.join(["onerater", *map(str, words)])


def span(start: datetime, end: datetime | None) -> str:
    return f"from {format_time(start)} " + (f"to {format_time(end)}" if end else "onwards")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
