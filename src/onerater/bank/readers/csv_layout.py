"""Find the table in a bank's CSV, whose column names are not known beforehand."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from onerater.errors import InvalidInputError
from onerater.tables.dates import looks_like_date
from onerater.tables.numbers import looks_like_number
from onerater.tables.records import EncodingError, Record, RecordFile, Shape, column_key


@dataclass(frozen=True)
class Layout:
    file: RecordFile
    separator: str
    header: list[str]
    """Empty if the file has none."""
    header_line: int
    width: int
    above: list[Record]
    """Title rows."""

    def rows(self) -> Iterator[Record]:
        """The rows below the header, all of one width."""
        # Banks leave some columns unnamed, but only a slip puts a cell past the last name.
        named = max((at + 1 for at, name in enumerate(self.header) if name), default=self.width)
        shape = Shape(["column"] * named + [""] * (self.width - named), self.separator)
        for line, cells in self.file.records(self.separator, self.header_line):
            if cells != self.header:
                yield line, shape.fit(line, cells)

    def position(self, column: str | int) -> int:
        if isinstance(column, int):
            found = [column] if column < self.width else []
        else:
            key = column_key(column)
            found = [at for at, name in enumerate(self.header) if name == column] or [
                at for at, name in enumerate(self.header) if column_key(name) == key
            ]
        if len(found) > 1:
            raise InvalidInputError(
                f"The file has the column {column!r} twice. Map it by its position, {found[0]}"
                f" or {found[1]}."
            )
        if not found:
            has = ", ".join(map(repr, self.header[:40])) or f"{self.width} columns and no header"
            raise InvalidInputError(
                f"The mapping's column {column!r} is missing: the file has {has}."
                " Correct the mapping."
            )
        return found[0]


def find_layout(data: bytes, encoding: str, names: Sequence[str] = ()) -> Layout:
    """The header is the line with most of `names`, or else the widest line of plain words."""
    file = RecordFile(io.BytesIO(data), encoding.replace("utf-8", "utf-8-sig"))
    keys = set(map(column_key, names))

    def named(record: Record) -> int:
        return len(keys.intersection(map(column_key, record[1])))

    def fit(records: list[Record]) -> tuple[int, int]:
        moves = sum(len(cells) for _, cells in records if _looks_like_entry(cells))
        return max(map(named, records), default=0), moves

    separator, records = max(file.head().items(), key=lambda head: fit(head[1]))
    header = max(records, key=named) if any(map(named, records)) else _plain_header(records)
    if header is not None:
        above = [record for record in records if record[0] < header[0]]
        return Layout(file, separator, header[1], header[0], len(header[1]), above)
    widths = [len(cells) for _, cells in records if _looks_like_entry(cells)]
    if not widths:
        raise InvalidInputError(
            "The file is not a bank statement: it is neither camt nor MT940, and has no CSV row"
            " with a date and an amount."
        )
    return Layout(file, separator, [], 0, max(widths, key=widths.count), [])


@contextmanager
def explaining_encoding(encoding: str) -> Iterator[None]:
    """A bank's file is better read as it is than saved again by a spreadsheet."""
    try:
        yield
    except EncodingError as error:
        raise EncodingError(
            f"The file is not {encoding} text. Set the mapping's encoding; many banks use cp1252"
            " (on the command line: --set encoding=cp1252)."
        ) from error


def _plain_header(records: list[Record]) -> Record | None:
    entries = [record for record in records if _looks_like_entry(record[1])]
    if not entries:
        return None
    widest = max(_filled(cells) for _, cells in entries)
    candidates = [
        (line, cells)
        for line, cells in records
        if line < entries[-1][0]
        # One cell fewer is a row that has slipped, which is refused when it is reached.
        and _filled(cells) >= max(2, widest - 1)
        and not any(looks_like_date(cell) or looks_like_number(cell) for cell in cells)
    ]
    return max(candidates, key=lambda record: _filled(record[1]), default=None)


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _looks_like_entry(cells: list[str]) -> bool:
    return any(map(looks_like_date, cells)) and any(map(looks_like_number, cells))
