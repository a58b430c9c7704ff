"""Rows of cells from a bank that is careless with quotes and separators in its payers' text."""

import csv
from collections.abc import Iterator, Sequence

from onerater.bank.readers.csv.words import DATES, MOVEMENTS, Meaning, meaning_of
from onerater.bank.readers.statement import check_count
from onerater.errors import InvalidInputError
from onerater.spreadsheets.dates import looks_like_date
from onerater.spreadsheets.numbers import looks_like_number
from onerater.spreadsheets.records import Record, Shape, unclosed_quote

_LINES_PER_ROW_MAX = 100
# Every row is in memory at once.
_CELLS_MAX = 6_000_000
_FILLED_CELLS_MAX = 1_500_000
_WORDS = {Meaning.TEXT, Meaning.NAME, Meaning.PAYER}
_MONEY = {*MOVEMENTS, Meaning.FEE, Meaning.BALANCE}


def looks_like_entry(cells: Sequence[str]) -> bool:
    return any(map(looks_like_date, cells)) and any(map(looks_like_number, cells))


class Splitter:
    """A row is mended only where that can be done in one way; any other is refused."""

    def __init__(self, separator: str, header: list[str], width: int, width_in_use: int) -> None:
        self._separator = separator
        self._header = header
        self._width = width
        self._named = width_in_use
        self._meanings = [meaning_of(name) for name in header[: self._named]]
        self._shape = Shape(["column"] * self._named + [""] * (width - self._named), separator)

    def rows(self, lines: Sequence[str], after_line: int) -> Iterator[Record]:
        at, in_all, filled = after_line, 0, 0
        while at < len(lines):
            cells, count = self._row_at(lines, at)
            if any(cells) and cells != self._header:
                in_all, filled = in_all + self._width, filled + len(cells) - cells.count("")
                check_count(in_all, "cells", _CELLS_MAX)
                check_count(filled, "filled cells", _FILLED_CELLS_MAX)
                yield at + 1, self._fitted(at + 1, cells)
            at += count

    def _row_at(self, lines: Sequence[str], at: int) -> tuple[list[str], int]:
        """Returns the row's cells, and how many lines they take."""
        for end in range(at + 1, min(at + _LINES_PER_ROW_MAX, len(lines)) + 1):
            # A stray quote must not swallow the payments below it.
            if end > at + 1 and self._is_row_by_itself(lines[end - 1]):
                break
            if (cells := self._split(lines[at:end])) is not None:
                return cells, end - at
        return self._despite_quotes(at + 1, lines[at].strip("\r\n")), 1

    def _is_row_by_itself(self, line: str) -> bool:
        cells = self._split([line], strict=False) or []
        return len(cells) >= self._named and looks_like_entry(cells)

    def _split(self, lines: Sequence[str], *, strict: bool = True) -> list[str] | None:
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=strict)
        try:
            return [cell.strip() for cell in next(reader, [])]
        except csv.Error:
            return None

    def _despite_quotes(self, line: int, text: str) -> list[str]:
        separator = self._separator
        readings = [
            [_unquoted(cell.strip()) for cell in text.split(separator)],
            [cell.strip() for cell in _unquoted(text.rstrip(separator)).split(f'"{separator}"')],
        ]
        if text.count('"') % 2 == 0:
            readings.append(self._split([text], strict=False) or [])
        for cells in readings:
            if self._named <= len(cells) <= self._width and looks_like_entry(cells):
                return cells
        # Where every cell is in quotes, a row may also end early.
        if (
            text.startswith('"')
            and len(readings[1]) < self._named
            and looks_like_entry(readings[1])
        ):
            return readings[1]
        raise unclosed_quote(line)

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        try:
            return self._shape.fit(line, cells)
        except InvalidInputError:
            if (rejoined := self._rejoined(cells)) is None:
                raise
            return self._shape.fit(line, rejoined)

    def _rejoined(self, cells: list[str]) -> list[str] | None:
        """Puts the spare cells back into the text that they broke out of."""
        spare, meanings = len(cells) - self._width, self._meanings
        readings = [
            [
                *cells[:at],
                self._separator.join(cells[at : at + spare + 1]),
                *cells[at + spare + 1 :],
            ]
            for at, meaning in enumerate(meanings)
            if spare > 0 and (meaning in _WORDS or meaning in _MONEY)
        ]
        sound = [each for each in readings if all(map(_suits, meanings, each))]
        # In 1,234.50 it is an amount that broke, and then no reading can be trusted.
        has_broken_amount = any(
            meaning in _MONEY and cell and cell not in cells
            for each in sound
            for meaning, cell in zip(meanings, each, strict=False)
        )
        facts = {
            tuple(cell for kind, cell in zip(meanings, each, strict=False) if kind not in _WORDS)
            for each in sound
        }
        return sound[-1] if len(facts) == 1 and not has_broken_amount else None


def _suits(meaning: Meaning, cell: str) -> bool:
    if cell and meaning in DATES:
        return looks_like_date(cell)
    return not cell or meaning not in _MONEY or looks_like_number(cell)


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text
