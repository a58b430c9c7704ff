"""What a mapping screen shows: a CSV's first rows, and a mapping for a person to confirm."""

from dataclasses import dataclass
from typing import Any

from onerater.bank.readers.csv.columns import Sheet
from onerater.bank.readers.csv.guess.steps import guess_mapping
from onerater.bank.readers.csv.layout import find_layout
from onerater.bank.readers.csv.mapping import Encoding
from onerater.bank.readers.recognise import unless_workbook

_ROWS_SHOWN = 10


@dataclass(frozen=True)
class CsvPreview:
    columns: tuple[str | int, ...]
    """Each column as a mapping refers to it: by name, or by position if it has none of its own."""
    rows: tuple[tuple[str, ...], ...]
    suggested: dict[str, Any]
    """Fields for `CsvMapping`. The account, and whatever the file does not show, are left out."""
    unproven: tuple[str, ...]
    """The parts of `suggested` that are only a guess."""


def preview_csv(data: bytes, encoding: Encoding | None = None) -> CsvPreview:
    sheet = Sheet(find_layout(unless_workbook(data), encoding))
    guess = guess_mapping(sheet, {"encoding": encoding} if encoding else {})
    return CsvPreview(
        tuple(column.name for column in sheet.columns),
        tuple(map(tuple, sheet.rows[:_ROWS_SHOWN])),
        guess.fields,
        tuple(guess.unproven),
    )
