"""Dates and times in the spellings that spreadsheets and banks use."""

import re
from contextlib import suppress
from datetime import date, datetime, time
from functools import cache
from typing import Literal

from onerater.errors import InvalidInputError
from onerater.spreadsheets.evidence import AmbiguousError, Column, Evidence

DateOrder = Literal["dmy", "mdy", "ymd"]

_MONTH_LANGUAGES = ("en", "en_GB", "de", "fr", "nl", "es", "it", "pt", "da", "sv", "nb")
_WORD = r"[^\W\d_]{3,10}"
_CLOCK = (
    r"(?:(?:T|,? (?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?(?: ?(?P<half>[AP])\.?M\.?)?"
    r" ?(?P<utc>Z|UTC|GMT)? ?(?P<offset>[+-]\d\d(?::?[0-5]\d)?)?)?"
)
_SPELLINGS = [
    re.compile(day + _CLOCK, re.IGNORECASE)
    for day in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)\.?",
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<middle>\d\d?)(?P=mark) ?(?P<year>\d{4}|\d\d)",
        rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>{_WORD})[.,]?[-/ ]?(?P<year>\d{{4}})",
        rf"(?P<day>\d\d?)[-/ ](?P<month>{_WORD})\.?[-/ ](?P<year>\d\d)",
        rf"(?P<month>{_WORD})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{{4}})",
    )
]


class DateReader:
    """Reads a column of dates. It never guesses which of two numbers is the day."""

    def __init__(self, column: Column, order: DateOrder | None = None) -> None:
        self._order = order
        self._evidence = Evidence(
            column, _order_shown_by, "Write every date year first, like 2026-01-31."
        )

    def order(self) -> DateOrder | None:
        """Returns the order that was given, or else the one the column shows."""
        return self._order or self._evidence.style()

    def read(self, text: str, line: int) -> date | datetime:
        """Reads a `date` if no time is written, else a `datetime`, naive without an offset."""
        if text[4:8:3] == "--":
            try:
                if len(text) == 10:
                    return date.fromisoformat(text)
                if text[10:11] in "T ":
                    return datetime.fromisoformat(text)
            except ValueError:
                pass  # One of the wider spellings may still fit.
        if parts := _parts(text):
            with suppress(ValueError, KeyError):
                day = self._day(parts, text, line)
                return datetime.combine(day, _clock(parts)) if parts["hour"] else day
        order = f" in the order {self._order}" if self._order and "first" in parts else ""
        raise InvalidInputError(
            f"Line {line}: {text[:60]!r} is not a date{order}."
            " Write it like 2026-01-31 or 2026-01-31T10:00:00Z."
        )

    def read_day(self, text: str, line: int) -> date:
        """Reads the day as written, whatever time follows it."""
        moment = self.read(text, line)
        return moment.date() if isinstance(moment, datetime) else moment

    def _day(self, parts: dict[str, str], text: str, line: int) -> date:
        if "first" not in parts:
            month = parts["month"]
            number = int(month) if month.isdigit() else _month_numbers()[month.casefold()]
            return date(_year(parts["year"]), number, int(parts["day"]))
        first, middle, order = int(parts["first"]), int(parts["middle"]), self.order()
        if order == "ymd":
            return date(_year(parts["first"]), middle, int(parts["year"]))
        if order is None and (first != middle or _may_be_year_first(parts)):
            raise AmbiguousError(
                f"Line {line}: the date {text!r} is ambiguous, as nothing in its column shows which"
                " number is the day. Set the date order (dmy or mdy), or write it like 2026-01-31."
            )
        if order == "mdy":
            return date(_year(parts["year"]), first, middle)
        return date(_year(parts["year"]), middle, first)


def looks_like_date(text: str) -> bool:
    return bool(_parts(text))


def _parts(text: str) -> dict[str, str]:
    tidy = " ".join(text.split())
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(tidy):
            return match.groupdict("")
    return {}


def _order_shown_by(text: str) -> DateOrder | None:
    parts = _parts(text)
    if "first" not in parts or _may_be_year_first(parts):
        return None
    first, middle = int(parts["first"]), int(parts["middle"])
    if middle <= 12 < first <= 31:
        return "dmy"
    return "mdy" if first <= 12 < middle <= 31 else None


def _may_be_year_first(parts: dict[str, str]) -> bool:
    return parts["mark"] == "-" and len(parts["year"]) == 2


def _year(digits: str) -> int:
    year = int(digits)
    if len(digits) == 4:
        return year
    return year + (2000 if year < 69 else 1900)


def _clock(parts: dict[str, str]) -> time:
    hour = int(parts["hour"])
    if parts["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(hour)
        hour = hour % 12 + (12 if parts["half"].upper() == "P" else 0)
    zone = parts["offset"] or ("Z" if parts["utc"] else "")
    seconds = f"{parts['second'] or '00'}.{parts['fraction'] or '0'}"
    return time.fromisoformat(f"{hour:02}:{parts['minute']}:{seconds}{zone}")


@cache
def _month_numbers() -> dict[str, int]:
    # Babel is slow to load, and most files have no month names.
    from babel.dates import get_month_names

    return {
        name.casefold().rstrip("."): number
        for language in _MONTH_LANGUAGES
        for names in (
            get_month_names("wide", locale=language),
            get_month_names("abbreviated", locale=language),
            get_month_names("abbreviated", "stand-alone", locale=language),
        )
        for number, name in names.items()
    }
