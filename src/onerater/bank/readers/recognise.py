"""Choose a reader by what a file contains, never by its name."""

import io
import re
import zipfile
import zlib

from onerater.bank.readers.camt import read_camt
from onerater.bank.readers.csv.layout import find_layout
from onerater.bank.readers.csv.mapping import CsvMapping
from onerater.bank.readers.csv.rows import read_csv
from onerater.bank.readers.identity import identify
from onerater.bank.readers.mt940 import read_mt940
from onerater.bank.readers.ofx import read_ofx
from onerater.bank.readers.statement import (
    FILE_BYTES_MAX,
    Statement,
    check_size,
    with_running_balance,
)
from onerater.bank.readers.workbook import is_workbook, workbook_as_csv
from onerater.errors import InvalidInputError, TooLargeError

_XML = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff\x00)?\s*<")
_MT940 = re.compile(rb"([\r\n] {0,9}|@@):(25P?:|60[FM]?:[CD]|61:\d{6})")
_OFX = re.compile(rb"(\xef\xbb\xbf)?\s*(OFXHEADER\s*:|(<[?!][^>]*>\s*)*<OFX[\s>])", re.IGNORECASE)
_HEAD_BYTES = 20_000
_ZIP = b"PK\x03\x04"
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}
_WORKBOOK = "a workbook that is not XLSX, or has a password. Save the sheet as XLSX or CSV"
_NOT_STATEMENTS = {
    _ZIP: "a ZIP archive. Unpack it",
    b"\xd0\xcf\x11\xe0": _WORKBOOK,
    b"%PDF": "a PDF. Download the statement as camt.053, MT940, OFX, CSV or XLSX",
}


class MappingNeededError(InvalidInputError):
    """The file is CSV, and no mapping says what its columns mean."""


def is_csv(data: bytes) -> bool:
    """Says whether the file is in none of the other formats that we know."""
    is_known = _XML.match(data) or _OFX.match(data) or _MT940.search(data, 0, _HEAD_BYTES)
    return not (is_known or data.startswith(tuple(_NOT_STATEMENTS)))


def unpack(data: bytes) -> dict[str, bytes]:
    """Returns the files of a ZIP archive by name, or else the file itself under no name.

    A workbook is returned as CSV.
    """
    check_size(len(data))
    if not data.startswith(_ZIP):
        return {"": data}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if is_workbook(archive):
                return {"": workbook_as_csv(data, archive)}
            if _WORKBOOK_PARTS.intersection(archive.namelist()):
                raise InvalidInputError(f"The file is {_WORKBOOK}.")
            members = sorted(filter(_is_statement, archive.infolist()), key=lambda m: m.filename)
            if sum(member.file_size for member in members) > FILE_BYTES_MAX:
                raise TooLargeError(
                    f"Unpacked, the archive is over the limit of {FILE_BYTES_MAX // 1_000_000} MB."
                    " Export a shorter period."
                )
            files = {}
            for member in members:
                with archive.open(member) as file:
                    files[member.filename] = file.read(member.file_size)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InvalidInputError(f"The ZIP archive cannot be unpacked: {error}.") from error
    if not files or len(files) < len(members) or any(map(is_csv, files.values())):
        raise InvalidInputError(
            "A ZIP archive must have camt, MT940 or OFX files, each under its own name. Unpack it,"
            " and import its files one by one."
        )
    return files


def unless_workbook(data: bytes) -> bytes:
    """Returns a workbook's sheet as CSV, and any other file as it is."""
    return unpack(data).get("", data)


def _is_statement(member: zipfile.ZipInfo) -> bool:
    """Passes over the PDF that banks pack beside each file, and macOS's own notes."""
    name = member.filename.rpartition("/")[2].lower()
    return bool(name) and not name.startswith(".") and not name.endswith(".pdf")


def read_statements(data: bytes, mapping: CsvMapping | None = None) -> list[Statement]:
    """Reads camt.052, .053 or .054, MT940, OFX, or with a mapping CSV, of up to 50 MB.

    Only booked entries are returned. Statements that overlap within the file each keep the
    entries they share, under the same identity.
    """
    check_size(len(data))
    for magic, advice in _NOT_STATEMENTS.items():
        if data.startswith(magic):
            raise InvalidInputError(f"The file is {advice}.")
    if _OFX.match(data):
        return identify(read_ofx(data))
    if _XML.match(data):
        return identify(map(with_running_balance, read_camt(data)))
    if _MT940.search(data, 0, _HEAD_BYTES):
        return identify(map(with_running_balance, read_mt940(data)))
    if mapping is not None:
        return identify(read_csv(data, mapping))
    find_layout(data)
    raise MappingNeededError(
        "The file is CSV, which has no standard layout. Give a mapping that names its account,"
        " currency and columns."
    )
