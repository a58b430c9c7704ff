"""Cells to values. A bad value refuses its row; an ambiguous column refuses the file."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal

from onerater.errors import InvalidInputError
from onerater.spreadsheets import DateReader, NumberReader, Row
from onerater.spreadsheets.evidence import AmbiguousError

_ROUNDED_BY_A_SPREADSHEET = re.compile(r"\d(?:[.,]\d+)?E\+\d\d")


def check_file(rows: Iterable[Row], read: Callable[[Row], object]) -> int:
    """Reads every row once, so that a fault of the file is met before anything is stored."""
    count = 0
    for row in rows:
        count += 1
        try:
            read(row)
        except AmbiguousError:
            raise
        except InvalidInputError:
            continue  # Reported with its line when the rows are read again.
    return count


def require(row: Row, columns: Sequence[str]) -> None:
    if empty := [column for column in columns if not row.cells[column]]:
        raise InvalidInputError(f"{', '.join(empty)}: must not be empty")


def check_ids(row: Row, columns: Sequence[str]) -> None:
    for column in columns:
        text = row.cells[column]
        if "E+" in text and _ROUNDED_BY_A_SPREADSHEET.fullmatch(text):
            raise InvalidInputError(
                f"{column}: {text!r} is a long number that a spreadsheet has rounded."
                " Format the column as text and export it again."
            )


def read_moments(row: Row, dates: DateReader, columns: Sequence[str]) -> dict[str, date]:
    return {c: dates.read(row.cells[c], row.line) for c in columns if row.cells[c]}


def read_count(row: Row, column: str, numbers: NumberReader) -> int:
    text = row.cells[column]
    number = numbers.read(text, row.line)
    # Nobody writes one seat as 1.000, so that is a thousand in a file that does not show it.
    if number != number.to_integral_value() or number.as_tuple().exponent == -3:
        raise InvalidInputError(f"{column}: {text!r} is not a whole number. Write it like 1000.")
    return int(number)


def read_percent(row: Row, column: str, numbers: NumberReader) -> Decimal:
    text = row.cells[column]
    percent = numbers.read(text.removesuffix("%").rstrip(), row.line)
    if 0 < percent < 1 and not text.endswith("%"):
        raise InvalidInputError(
            f"{column}: {text!r} looks like a fraction. Write 19 for 19%, or {text}% if meant."
        )
    return percent


def catalog_name(text: str, names: Mapping[str, object]) -> str:
    """Returns the catalog's spelling, where only letter case differs."""
    if text in names:
        return text
    alike = [name for name in names if name.casefold() == text.casefold()]
    return alike[0] if len(alike) == 1 else text
