"""CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from typing import TextIO

_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Writes the rows to a text file opened with `newline=""`.

    Text that a spreadsheet would run as a formula gets an apostrophe in front.
    """
    writer = csv.writer(file)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)


def csv_cell(text: str | None) -> str:
    """Returns the text as `write_csv` writes it, for a writer that joins its own lines."""
    text = _cell(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, date):
        return value.isoformat()
    text = str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text
