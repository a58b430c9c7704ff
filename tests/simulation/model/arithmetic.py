"""Rounding, and the calendar."""

import math
from calendar import monthrange
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from itertools import count
from zoneinfo import ZoneInfo

SELLER_ZONE = "Europe/Berlin"
NEVER = datetime.max.replace(tzinfo=UTC)


def nearest(amount):
    """Half a cent goes away from zero."""
    return (-1 if amount < 0 else 1) * math.floor(abs(amount) + Fraction(1, 2))


def seconds(start, end):
    return (end - start) // timedelta(seconds=1)


def share(part, whole):
    """How much of the span `whole` lies within the span `part`."""
    common = seconds(max(part[0], whole[0]), min(part[1], whole[1]))
    return Fraction(max(0, common), seconds(*whole))


def day_of(instant, zone):
    return instant.astimezone(ZoneInfo(zone)).date()


def add_months(anchor, months, zone):
    local = anchor.astimezone(ZoneInfo(zone))
    year, month = divmod(local.year * 12 + local.month - 1 + months, 12)
    day = min(local.day, monthrange(year, month + 1)[1])
    return local.replace(year=year, month=month + 1, day=day).astimezone(UTC)


def cycle_around(anchor, months, zone, instant):
    elapsed = (instant.year - anchor.year) * 12 + instant.month - anchor.month
    for cycle in count(elapsed // months - 2):
        if instant < (end := add_months(anchor, (cycle + 1) * months, zone)):
            return add_months(anchor, cycle * months, zone), end
    raise AssertionError
