"""Choose a reader by what a file holds, never by its name."""

import re

from onerater.bank.readers.camt import read_camt
from onerater.bank.readers.csv_layout import find_layout
from onerater.bank.readers.csv_mapping import CsvMapping
from onerater.bank.readers.csv_rows import read_csv
from onerater.bank.readers.identity import identify
from onerater.bank.readers.mt940 import read_mt940
from onerater.bank.readers.statement import Statement, check_size
from onerater.errors import InvalidInputError

_XML = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff\x00)?\s*<")
_MT940 = re.compile(rb"([\r\n] {0,9}|@@):(25P?:|60[FM]?:[CD]|61:\d{6})")
_HEAD_BYTES = 20_000
_NOT_STATEMENTS = {
    b"PK\x03\x04": "a ZIP archive or a workbook. Unpack the archive, or save the sheet as CSV",
    b"%PDF": "a PDF. Download the statement as camt.053, MT940 or CSV",
}


class MappingNeededError(InvalidInputError):
    """The file is CSV, and no mapping says what its columns mean."""


def is_csv(data: bytes) -> bool:
    """It is nothing else that we know."""
    is_known = _XML.match(data) or _MT940.search(data, 0, _HEAD_BYTES)
    return not (is_known or data.startswith(tuple(_NOT_STATEMENTS)))


def read_statements(data: bytes, mapping: CsvMapping | None = None) -> list[Statement]:
    """Read camt.052, .053 or .054, MT940, or with a mapping CSV, of up to 50 MB.

    Only booked entries are returned. Statements that overlap within the file each keep the
    entries they share, under the same identity.
    """
    check_size(data)
    for magic, advice in _NOT_STATEMENTS.items():
        if data.startswith(magic):
            raise InvalidInputError(f"The file is {advice}.")
    if _XML.match(data):
        return identify(read_camt(data))
    if _MT940.search(data, 0, _HEAD_BYTES):
        return identify(read_mt940(data))
    if mapping is not None:
        return identify(read_csv(data, mapping))
    # Latin-1 takes any bytes, and dates and amounts look the same in it.
    find_layout(data, "latin-1")
    raise MappingNeededError(
        "The file is CSV, which has no standard layout. Give a mapping that names its account,"
        " currency and columns."
    )
