"""A table whose columns are known by name."""

import difflib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from onerater.errors import InvalidInputError
from onerater.spreadsheets.dates import DateOrder, DateReader
from onerater.spreadsheets.numbers import DecimalMark, NumberReader
from onerater.spreadsheets.records import RecordFile, Shape, column_key

_MISSPELLING_LIKENESS_MIN = 0.75

Source = str | os.PathLike[str] | BinaryIO


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    """Every required and optional column, by the caller's name; "" when empty or absent."""


@contextmanager
def open_table(
    source: Source,
    required: Sequence[str],
    optional: Sequence[str] = (),
    also: re.Pattern[str] | None = None,
) -> Iterator["Table"]:
    """Open UTF-8 CSV, finding its separator and its header among the first 100 lines.

    Rows stream in constant memory, so a fault far down is raised when it is reached.
    A file that is passed in is left open. Columns that match `also` are read under their own names.
    """
    with open_seekable(source) as file:
        yield Table(RecordFile(file), required, optional, also)


@contextmanager
def open_seekable(source: Source) -> Iterator[BinaryIO]:
    """Opens the source so that it can be rewound.

    A pipe is copied to a temporary file, so that it can be read more than once.
    """
    with ExitStack() as stack:
        file: BinaryIO
        if isinstance(source, str | os.PathLike):
            try:
                file = stack.enter_context(Path(source).open("rb"))
            except OSError as error:
                raise InvalidInputError(f"Cannot read {source}: {error.strerror}.") from error
        else:
            file = source
        if not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
            file.seek(0)
        yield file


class Table:
    """A CSV file's rows, to iterate. Show `unknown_columns` to the user: they are not read."""

    def __init__(
        self,
        file: RecordFile,
        required: Sequence[str],
        optional: Sequence[str],
        also: re.Pattern[str] | None = None,
    ) -> None:
        self._file = file
        names = {column_key(name): name for name in (*required, *optional)}
        self.separator, self.header_line, header = _find_header(file, names)
        names |= {column_key(cell): cell for cell in header if also and also.fullmatch(cell)}
        self._header = header
        self._keys = [column_key(cell) for cell in header]
        self._blank = dict.fromkeys(names.values(), "")
        self._positions = {names[key]: at for at, key in enumerate(self._keys) if key in names}
        self.columns = tuple(self._positions)
        self.unknown_columns = tuple(
            cell for cell in header if cell and column_key(cell) not in names
        )
        self._check_header(required)

    def __iter__(self) -> Iterator[Row]:
        shape, positions = Shape(self._header, self.separator), tuple(self._positions.items())
        probe = positions[0][1]
        # Looking at one cell keeps the check for a repeated header cheap.
        header_cells = {*self._keys, *map(str.casefold, (*self._header, *self.columns))}
        with closing(self._file.records(self.separator, self.header_line)) as records:
            for line, cells in records:
                cells = shape.fit(line, cells)
                if cells[probe].casefold() in header_cells and self._repeats_header(line, cells):
                    continue
                named = self._blank.copy()
                for name, at in positions:
                    named[name] = cells[at]
                yield Row(line, named)

    def dates(self, *columns: str, order: DateOrder | None = None) -> DateReader:
        """Returns a reader for these columns, which settle the order of day and month together."""
        return DateReader(lambda: self._values(columns), order)

    def numbers(self, *columns: str, decimal_mark: DecimalMark | None = None) -> NumberReader:
        """Returns a reader for these columns, which settle the decimal mark together.

        Between commas, 1.234 is a fraction unless the column shows otherwise: that is plain CSV.
        """
        return NumberReader(
            lambda: self._values(columns), decimal_mark, point_is_usual=self.separator == ","
        )

    def _values(self, columns: Sequence[str]) -> Iterator[tuple[int, str]]:
        return ((line, cells[column]) for line, cells in self for column in columns)

    def _repeats_header(self, line: int, cells: list[str]) -> bool:
        keys = [column_key(cell) for cell in cells]
        if keys != self._keys and sorted(keys) == sorted(self._keys):
            raise InvalidInputError(
                f"Line {line} is a second header with the columns in another order."
                " Import each part as a file of its own."
            )
        return keys == self._keys

    def _check_header(self, required: Sequence[str]) -> None:
        where = f"The header on line {self.header_line}"
        for name in self.columns:
            if self._keys.count(column_key(name)) > 1:
                raise InvalidInputError(f"{where} has the column {name!r} twice. Remove one.")
        missing = [name for name in required if name not in self.columns]
        if missing:
            others = ", ".join(map(repr, self.unknown_columns[:20]))
            raise InvalidInputError(
                f"{where} is missing the column {', '.join(map(repr, missing))}."
                + (f" Add it, or rename one of {others}." if others else " Add it.")
            )
        absent = {column_key(name): name for name in self._blank if name not in self.columns}
        for name in self.unknown_columns:
            for key in difflib.get_close_matches(
                column_key(name), absent, 1, _MISSPELLING_LIKENESS_MIN
            ):
                raise InvalidInputError(
                    f"{where} has the unknown column {name!r}."
                    f" Rename it to {absent[key]!r} if that is what it means, or remove it."
                )


def _find_header(file: RecordFile, names: dict[str, str]) -> tuple[str, int, list[str]]:
    """Returns the earliest line that names the most known columns."""
    candidates = [
        (len(names.keys() & map(column_key, cells)), -line, len(cells), separator, cells)
        for separator, records in file.head().items()
        for line, cells in records
    ]
    best = max(candidates, key=lambda candidate: candidate[:3], default=None)
    if best is None or best[0] == 0:
        raise InvalidInputError(
            f"No header was found. Add a row of column names: {', '.join(names.values())}."
        )
    return best[3], -best[1], best[4]
