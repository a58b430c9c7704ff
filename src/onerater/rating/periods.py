"""Billing periods, counted from an anchor in the customer's wall time, and times as text."""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple
from zoneinfo import ZoneInfo

from onerater.errors import InvalidInputError

# Narrower than fromisoformat(), which would read some Unix timestamps as dates.
_TIME = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[+-]\d\d(:?[0-5]\d)?)?)?", re.ASCII
)
# Stands in for no end, where ends are compared.
FOR_EVER = datetime.max.replace(tzinfo=UTC)


class Period(NamedTuple):
    """A span of time, [start, end), in UTC."""

    start: datetime
    end: datetime


def period_at(anchor: datetime, months: int, zone: str, instant: datetime) -> Period:
    """Returns the period of `months` months that contains `instant`, even before the anchor."""
    # In UTC, since two local times that differ only in `fold` would be one key.
    return _period_at(anchor.astimezone(UTC), months, zone, instant.astimezone(UTC))


# A run asks about each boundary several times, and many subscriptions share theirs.
@lru_cache(maxsize=4096)
def _period_at(anchor: datetime, months: int, zone: str, instant: datetime) -> Period:
    wall = anchor.astimezone(_zone(zone))
    # A guess from the calendar, at most a period out; the loops settle it.
    offset = ((instant.year - wall.year) * 12 + instant.month - wall.month) // months * months
    start, end = _add_months(wall, offset), None
    while instant < start:
        offset -= months
        start, end = _add_months(wall, offset), start
    end = end or _add_months(wall, offset + months)
    while instant >= end:
        offset += months
        start, end = end, _add_months(wall, offset + months)
    return Period(start, end)


def add_days(instant: datetime, days: int, zone: str) -> datetime:
    """Returns the same wall time, that many calendar days later."""
    if days == 0:
        return instant.astimezone(UTC)
    try:
        return (instant.astimezone(_zone(zone)) + timedelta(days=days)).astimezone(UTC)
    except OverflowError:
        raise _outside_calendar(instant) from None


def start_of_month(instant: datetime, zone: str) -> datetime:
    """Returns midnight on the first of the instant's month, in that zone."""
    wall = instant.astimezone(_zone(zone))
    return datetime(wall.year, wall.month, 1, tzinfo=wall.tzinfo).astimezone(UTC)


def format_time(instant: datetime) -> str:
    return instant.astimezone(UTC).isoformat().removesuffix("+00:00") + "Z"


def parse_time(text: str, zone: str = "UTC") -> datetime:
    """Reads RFC 3339. A bare date, or a time without an offset, is taken in `zone`."""
    spelled = text.strip().upper().replace("UTC", "Z")
    if _TIME.fullmatch(spelled):
        with suppress(ValueError, OverflowError):
            parsed = datetime.fromisoformat(spelled)
            return (parsed if parsed.tzinfo else parsed.replace(tzinfo=_zone(zone))).astimezone(UTC)
    raise InvalidInputError(
        f"{text[:40]!r} is not a date or time: write 2026-04-30 or 2026-04-30T10:00:00Z."
    )


def check_zone(name: str) -> str:
    """Returns the zone's name as the IANA database spells it."""
    try:
        return _zone_names()[name.strip().lower()]
    except KeyError:
        raise InvalidInputError(
            f"{name[:40]!r} is not a time zone: use an IANA name such as Europe/Berlin or UTC."
        ) from None


def _add_months(wall: datetime, months: int) -> datetime:
    """Adds months to a wall time, and returns the instant in UTC.

    A wall time that occurs twice means the first; one that is skipped moves past the gap.
    """
    if months == 0:
        return wall.astimezone(UTC)
    year, month_index = divmod(wall.year * 12 + wall.month - 1 + months, 12)
    day = wall.day if wall.day <= 28 else min(wall.day, monthrange(year, month_index + 1)[1])
    try:
        return wall.replace(year, month_index + 1, day, fold=0).astimezone(UTC)
    except (ValueError, OverflowError):
        raise _outside_calendar(wall) from None


def _outside_calendar(origin: datetime) -> InvalidInputError:
    return InvalidInputError(
        f"Counting from {origin.date()} leaves the years 1 to 9999: check the dates."
    )


def _zone(name: str) -> ZoneInfo:
    return _load_zone(check_zone(name))


# ZoneInfo itself keeps only eight zones, and customers are in more.
@cache
def _load_zone(name: str) -> ZoneInfo:
    return ZoneInfo(name)


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in files("tzdata").joinpath("zones").read_text().split()}
