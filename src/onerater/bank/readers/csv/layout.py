"""Find the table in a bank's CSV, whose column names are not known beforehand."""

import io
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice, pairwise

from onerater.bank.readers.csv.cells import Splitter, looks_like_entry
from onerater.bank.readers.csv.lines import Lines
from onerater.bank.readers.csv.words import DATES, MOVEMENTS, meaning_of
from onerater.bank.readers.text import decode
from onerater.errors import InvalidInputError
from onerater.spreadsheets.dates import looks_like_date
from onerater.spreadsheets.numbers import looks_like_number
from onerater.spreadsheets.records import (
    COLUMNS_MAX,
    HEAD_LINES_MAX,
    Record,
    RecordFile,
    column_key,
)


@dataclass(frozen=True)
class Layout:
    lines: Lines
    separator: str
    header: list[str]
    """Empty if the file has none."""
    header_line: int
    width: int
    width_in_use: int
    above: list[Record]
    """Title rows."""

    def rows(self) -> Iterator[Record]:
        """Yields the rows below the header, all of one width."""
        return Splitter(self.separator, self.header, self.width, self.width_in_use).rows(
            self.lines, self.header_line
        )

    def second_table(self) -> int | None:
        """Finds the line on which the header comes again, under a title and above more entries."""
        header = self.lines[self.header_line - 1]
        if not self.header or header not in islice(self.lines, self.header_line, None):
            return None
        for (above, title), (below, cells) in pairwise(self.rows()):
            between: list[str] = self.lines[above : below - 1]
            if header in between and looks_like_entry(cells) and not looks_like_entry(title):
                return above + between.index(header) + 1
        return None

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


def find_layout(data: bytes, encoding: str | None = None, names: Sequence[str] = ()) -> Layout:
    """Finds the header: the line with most of `names`, or else the likeliest of plain words."""
    file = RecordFile(io.BytesIO(decode(data, encoding).encode()))
    keys = set(map(column_key, names))

    def named(record: Record) -> int:
        return len(keys.intersection(map(column_key, record[1])))

    def fit(records: list[Record]) -> tuple[int, bool, int]:
        moves = sum(len(cells) for _, cells in records if looks_like_entry(cells))
        has_header = any(_names_date_and_money(cells) for _, cells in records)
        return max(map(named, records), default=0), has_header, moves

    separator, records = max(_heads(file), key=lambda head: fit(head[1]))
    header = max(records, key=named) if any(map(named, records)) else _plain_header(records)
    if header is not None:
        above = [record for record in records if record[0] < header[0]]
        line, names_in_file = header
        width = len(names_in_file)
        return Layout(
            Lines(file.lines()),
            separator,
            names_in_file,
            line,
            width,
            _columns_in_use(names_in_file, records[len(above) :]),
            above,
        )
    widths = [len(cells) for _, cells in records if looks_like_entry(cells)]
    if not widths:
        raise InvalidInputError(
            "The file is not a bank statement: it is not camt, MT940 or OFX, and has no CSV row"
            " with a date and an amount."
        )
    width = max(widths, key=widths.count)
    return Layout(Lines(file.lines()), separator, [], 0, width, width, [])


def _heads(file: RecordFile) -> Iterator[tuple[str, list[Record]]]:
    """Yields the first rows under each separator, line by line and with texts of several lines."""
    for separator, records in file.head().items():
        yield separator, records
        with suppress(InvalidInputError), closing(file.records(separator)) as whole:
            yield (
                separator,
                [(n, cells[:COLUMNS_MAX]) for n, cells in islice(whole, HEAD_LINES_MAX)],
            )


def _columns_in_use(header: list[str], records: list[Record]) -> int:
    """Counts the columns up to the last name, or all if the bank fills those without one."""
    named = max(at + 1 for at, name in enumerate(header) if name)
    rows = [cells for _, cells in records if looks_like_entry(cells) and len(cells) > 1]
    is_deliberate = all(len(cells) == len(header) for cells in rows) and any(
        any(cells[named:]) for cells in rows
    )
    return len(header) if is_deliberate else named


def _plain_header(records: list[Record]) -> Record | None:
    entries = [record for record in records if looks_like_entry(record[1])]
    if not entries:
        # A statement of a quiet month has a header and nothing else.
        return next((record for record in records if _names_date_and_money(record[1])), None)
    widest = max(_filled(cells) for _, cells in entries)
    candidates = [
        (line, cells)
        for line, cells in records
        if line < entries[-1][0]
        # One cell fewer is a row that has slipped, which is refused when it is reached.
        and (_filled(cells) >= max(2, widest - 1) or _names_date_and_money(cells))
        and not any(looks_like_date(cell) or looks_like_number(cell) for cell in cells)
    ]
    return max(candidates, key=lambda r: (_names_date_and_money(r[1]), _filled(r[1])), default=None)


def _names_date_and_money(cells: list[str]) -> bool:
    meanings = set(map(meaning_of, cells))
    return not (meanings.isdisjoint(DATES) or meanings.isdisjoint(MOVEMENTS))


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))
