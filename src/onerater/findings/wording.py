"""Words that findings share."""

import shlex
from datetime import datetime

from onerater.rating.periods import format_time


def command(name: str, /, *arguments: str, **options: object) -> str:
    """Writes a command that can be pasted into a shell, whatever the ids in it contain."""
    flags = [
        word
        for key, value in options.items()
        for word in (f"--{key.replace('_', '-')}", str(value))
    ]
    if any(argument.startswith("-") for argument in arguments):
        return f"onerater {name} {shlex.join([*flags, '--', *arguments])}"
    return f"onerater {name} {shlex.join([*arguments, *flags])}".rstrip()


def span(start: datetime, end: datetime | None) -> str:
    return f"from {format_time(start)} " + (f"to {format_time(end)}" if end else "onwards")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
