"""Bytes to numbered rows of cells, before any column has a meaning."""

import csv
import io
import re
import unicodedata
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import BinaryIO

from onerater.errors import InvalidInputError, TooLargeError

SEPARATORS = ",;\t|"
HEAD_LINES_MAX = 100
LINE_CHARACTERS_MAX = 100_000
COLUMNS_MAX = 500
_ROW_CHARACTERS_MAX = 1_000_000

Record = tuple[int, list[str]]
"""A row's first line in the file, counted from 1, and its cells without their padding."""


class RecordFile:
    """A seekable file that can be read from the top any number of times."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._start = file.tell()

    def head(self) -> dict[str, list[Record]]:
        """Splits each of the first lines on its own, by every separator the file might use."""
        with closing(self.lines()) as lines:
            head = list(islice(lines, HEAD_LINES_MAX))
        if not any(line.strip() for line in head):
            raise InvalidInputError("The file is empty. Export it again.")
        declared = re.fullmatch(r'"?sep=(.)"?[,;\s]*', head[0], re.IGNORECASE)
        return {
            separator: [
                (number, cells)
                for number, line in enumerate(head, 1)
                if any(cells := _split(line, separator)) and not (declared and number == 1)
            ]
            for separator in (declared[1] if declared else SEPARATORS)
        }

    def records(self, separator: str, after_line: int = 0) -> Generator[Record, None, None]:
        """Yields every row below `after_line` that contains anything."""
        line, length = after_line + 1, 0

        def measured(text: str) -> str:
            """Refuses a row that grows too long.

            Quotes let one row run over any number of lines.
            """
            nonlocal length
            if (length := length + len(text)) > _ROW_CHARACTERS_MAX:
                raise unclosed_quote(line)
            return text

        with closing(self.lines()) as lines:
            reader = csv.reader(
                map(measured, islice(lines, after_line, None)),
                delimiter=separator,
                skipinitialspace=True,
                strict=True,
            )
            try:
                for padded in reader:
                    cells = list(map(str.strip, padded))
                    if any(cells):
                        yield line, cells
                    line, length = after_line + reader.line_num + 1, 0
            except csv.Error as error:
                raise unclosed_quote(line) from error

    def lines(self) -> Generator[str, None, None]:
        with self._from_the_top() as text:
            number = 0
            while line := text.readline(LINE_CHARACTERS_MAX):
                number += 1
                if len(line) == LINE_CHARACTERS_MAX:
                    raise TooLargeError(
                        f"Line {number} reaches the limit of {LINE_CHARACTERS_MAX:,} characters."
                        " Check that the file is CSV."
                    )
                if "\0" in line:
                    raise InvalidInputError(
                        f'Line {number} contains a NUL character. Save the file as "CSV UTF-8".'
                    )
                if not line.isascii():
                    # Files joined end to end carry byte-order marks in the middle.
                    line = unicodedata.normalize("NFC", line.removeprefix("\ufeff"))
                    line = line.replace("\N{NO-BREAK SPACE}", " ")
                yield line

    @contextmanager
    def _from_the_top(self) -> Iterator[io.TextIOWrapper]:
        # Restoring the position lets a column be scanned while the rows are being read.
        position = self._file.tell()
        self._file.seek(self._start)
        text = io.TextIOWrapper(self._file, encoding="utf-8-sig", newline="")
        try:
            yield text
        except UnicodeError as error:
            raise InvalidInputError(
                'The file is not UTF-8 text. Open it in a spreadsheet and save it as "CSV UTF-8".'
            ) from error
        finally:
            if not self._file.closed:
                text.detach()
                self._file.seek(position)


def unclosed_quote(line: int) -> InvalidInputError:
    return InvalidInputError(
        f"Line {line}: a quote is not closed, or has text after it. Put the whole"
        ' cell in quotes and double any quote inside it: "12"" disc".'
    )


def column_key(name: str) -> str:
    """Returns what is left of a column's name without letter case, spaces and punctuation."""
    return "".join(filter(str.isalnum, name.casefold()))


class Shape:
    """Fits rows to a header, and refuses those whose cells have slipped out of their columns."""

    def __init__(self, header: list[str], separator: str) -> None:
        self._separator = separator
        self._width = len(header)
        self._unnamed = [at for at, name in enumerate(header) if not name]
        self._cells_max: int | None = None

    def fit(self, line: int, cells: list[str]) -> list[str]:
        width = self._width
        if self._cells_max is None:
            # Some programs end every row but the header with a separator.
            self._cells_max = max(width, len(cells))
        if len(cells) == width and not self._unnamed:
            return cells
        cells = cells + [""] * (width - len(cells))
        if (
            len(cells) > self._cells_max
            or any(cells[width:])
            or any(cells[at] for at in self._unnamed)
        ):
            raise InvalidInputError(
                f"Line {line} has too many cells. Put quotes around any cell that contains"
                f" {self._separator!r}, and give every column a name."
            )
        return cells[:width]


def _split(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    # Rows wider than this no longer fit their header, and are refused for that.
    return [cell.strip() for cell in cells[:COLUMNS_MAX]]
