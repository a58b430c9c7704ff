"""An XLSX workbook as the CSV that its sheet would be, so that one reader finds the columns."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from decimal import Decimal
from typing import Any

from onerater.bank.readers.csv.cells import looks_like_entry
from onerater.bank.readers.statement import check_count, check_size
from onerater.errors import InvalidInputError, OneraterError, TooLargeError

# Unpacked. A sheet is read as a stream, but its texts and every other part are read whole.
_MEGABYTES_MAX = {"xl/worksheets/": 80, "xl/sharedStrings": 25, "xl/media/": 50, "": 5}
_ROWS_MAX = 1_048_576
_CELLS_MAX = 6_000_000


def is_workbook(archive: zipfile.ZipFile) -> bool:
    return "xl/workbook.xml" in archive.namelist()


def workbook_as_csv(data: bytes, archive: zipfile.ZipFile) -> bytes:
    """Returns the only visible sheet that has payments, with a line for each of its rows."""
    # It is slow to load, and most files are no workbooks.
    import openpyxl

    _check_unpacked_size(archive)
    try:
        # Its warnings are about styles and extensions, which are not read.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(
                io.BytesIO(data), read_only=True, data_only=True, keep_links=False
            )
            with closing(book):
                return _choose([each for each in book.worksheets if each.sheet_state == "visible"])
    except OneraterError:
        raise
    except Exception as error:
        # The library has no error of its own: damage shows as whatever it trips over.
        raise InvalidInputError(
            "The workbook is damaged. Download it again, or save its sheet as CSV."
        ) from error


def _check_unpacked_size(archive: zipfile.ZipFile) -> None:
    sizes = dict.fromkeys(_MEGABYTES_MAX, 0)
    for member in archive.infolist():
        sizes[next(filter(member.filename.startswith, sizes))] += member.file_size
    for part, megabytes in _MEGABYTES_MAX.items():
        if sizes[part] > megabytes * 1_000_000:
            raise TooLargeError(
                f"Unpacked, the workbook is over the limit of {megabytes} MB for"
                f" {part or 'its styles and other parts'}. Export a shorter period, or CSV."
            )


def _choose(sheets: list[Any]) -> bytes:
    chosen, title, first = b"", None, b""
    for sheet in sheets:
        content, has_entries = _write(sheet)
        if has_entries and title is not None:
            raise InvalidInputError(
                f"The sheets {title!r} and {sheet.title!r} both have dates and amounts. Delete or"
                " hide all but the one with the payments."
            )
        if has_entries:
            chosen, title = content, sheet.title
        first = first or content
    return chosen or first


def _write(sheet: Any) -> tuple[bytes, bool]:
    """Returns the sheet as CSV, and whether any row looks like a payment."""
    rows, has_entries, width, size = [], False, 0, 0
    for cells in _rows(sheet):
        has_entries = has_entries or looks_like_entry(cells)
        width = max(width, len(cells))
        line = io.StringIO()
        csv.writer(line, lineterminator="", quoting=csv.QUOTE_ALL).writerow(cells)
        rows.append((line.getvalue().encode(), len(cells)))
        # One text can stand in any number of cells.
        check_size(size := size + len(rows[-1][0]))
        check_count(len(rows) * width if cells else 0, "cells", _CELLS_MAX)
    lines = (line + b"," * (width - count) if count else b"" for line, count in rows)
    # The mark says that it is UTF-8, whatever encoding the account's CSV files have.
    return (b"\xef\xbb\xbf" + b"\n".join(lines) + b"\n") if width else b"", has_entries


def _rows(sheet: Any) -> Iterator[list[str]]:
    # Banks' programs often declare a wrong size, which would cut rows off.
    sheet.reset_dimensions()
    count = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        check_count(number, "rows", _ROWS_MAX)
        check_count(count := count + len(row), "cells", _CELLS_MAX)
        cells = list(map(_text, row))
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str() | bool():
            return " ".join(str(value).split())
        case int() | float():
            return _number(value, cell.number_format or "")
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case datetime():
            return value.isoformat(" ", "seconds")
    return str(value)


def _number(value: float, shown_as: str) -> str:
    """Spells a number exactly, less the noise of binary fractions."""
    if value == int(value) and ".0" not in shown_as:
        return str(int(value)).zfill(len(shown_as) if set(shown_as) == {"0"} else 0)
    exact = Decimal(f"{round(value, 8):.15g}")
    places = max(2, -int(exact.as_tuple().exponent))
    # With three places it could be taken for thousands.
    return f"{exact:.{4 if places == 3 else places}f}"
