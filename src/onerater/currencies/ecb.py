"""Reads the European Central Bank's reference rates: XML or CSV, plain or zipped."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import date
from decimal import Decimal

from lxml import etree

from onerater.currencies.rates import EURO
from onerater.errors import InvalidInputError, TooLargeError
from onerater.rating.exchange import ExchangeRate
from onerater.spreadsheets import open_table

# The whole history is about 8 MB as XML.
FILE_BYTES_MAX = 15_000_000
_RATES_MAX = 400_000
_FIRST_DAY = date(1999, 1, 1)
_XML = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff\x00)?\s*<")
_CODE = re.compile("[A-Za-z]{3}")
_RATE = re.compile(r"[0-9]{1,12}(\.[0-9]{1,18})?")
_NOT_QUOTED = {"", "N/A", "#N/A", "-"}
_WHICH = "Download eurofxref or eurofxref-hist from the ECB's page of euro reference rates."


def read_ecb_rates(data: bytes, today: date) -> list[ExchangeRate]:
    """Returns each of the file's rates once. Each is what one euro is worth."""
    data = _unzipped(data)
    found: dict[tuple[date, str], ExchangeRate] = {}
    for line, rate in _from_xml(data) if _XML.match(data) else _from_csv(data):
        # Tomorrow passes: it is today further east.
        if rate.day < _FIRST_DAY or (rate.day - today).days > 1:
            raise InvalidInputError(f"Line {line}: the ECB has published no rates for {rate.day}.")
        if rate.rate <= 0:
            raise InvalidInputError(f"Line {line}: the rate of {rate.quote} is not above zero.")
        if found.setdefault((rate.day, rate.quote), rate) != rate:
            raise InvalidInputError(f"Line {line} has a second rate of {rate.quote} on {rate.day}.")
        if len(found) > _RATES_MAX:
            raise TooLargeError(f"The file has over {_RATES_MAX:,} rates. {_WHICH}")
    if euro := next((r for r in found.values() if r.quote == EURO and r.rate != 1), None):
        raise InvalidInputError(f"The rates are not the euro's, as it has {euro.rate}. {_WHICH}")
    if not (rates := [rate for rate in found.values() if rate.quote != EURO]):
        raise InvalidInputError(f"The file has no exchange rates. {_WHICH}")
    return rates


def _unzipped(data: bytes) -> bytes:
    if data.startswith(b"PK\x03\x04"):
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                names = [name for name in archive.namelist() if _is_rates_file(name)]
                if "[Content_Types].xml" in archive.namelist():
                    raise InvalidInputError(f"This is a workbook, not the ECB's file. {_WHICH}")
                if len(names) != 1:
                    raise InvalidInputError(f"The archive must have one CSV or XML file. {_WHICH}")
                with archive.open(names[0]) as file:
                    data = file.read(FILE_BYTES_MAX + 1)
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as why:
            raise InvalidInputError(f"The ZIP archive cannot be unpacked: {why}.") from why
    if len(data) > FILE_BYTES_MAX:
        raise TooLargeError(f"The file is over {FILE_BYTES_MAX // 1_000_000} MB. {_WHICH}")
    return data


def _is_rates_file(name: str) -> bool:
    return name.lower().endswith((".csv", ".xml")) and not name.startswith("__MACOSX")


def _from_csv(data: bytes) -> Iterator[tuple[int, ExchangeRate]]:
    with open_table(io.BytesIO(data), required=["Date"], also=_CODE) as table:
        codes = {column: column.upper() for column in table.columns if column != "Date"}
        dates, numbers = table.dates("Date"), table.numbers(*codes)
        for line, cells in table:
            day = dates.read_day(cells["Date"], line)
            for column, code in codes.items():
                if cells[column].upper() not in _NOT_QUOTED:
                    rate = numbers.read(cells[column], line)
                    yield line, ExchangeRate(day, EURO, code, rate, "ecb")


def _from_xml(data: bytes) -> Iterator[tuple[int, ExchangeRate]]:
    ends = etree.iterparse(io.BytesIO(data.lstrip()), resolve_entities=False, no_network=True)
    try:
        for _, element in ends:
            if (code := element.get("currency")) is not None:
                yield element.sourceline, _rate_in(element, code)
            # So that the tree never grows. Comments may come before the root.
            while element.getparent() is not None and element.getprevious() is not None:
                del element.getparent()[0]
    except etree.XMLSyntaxError as error:
        raise InvalidInputError(f"The XML is damaged: {error.msg}. {_WHICH}") from error


def _rate_in(element: etree._Element, code: str) -> ExchangeRate:
    parent, rate = element.getparent(), element.get("rate", "").strip()
    try:
        day = date.fromisoformat("" if parent is None else parent.get("time", ""))
    except ValueError:
        day = None
    if not (day and _CODE.fullmatch(code) and _RATE.fullmatch(rate)):
        raise InvalidInputError(
            f"Line {element.sourceline}: the rate of {code[:20]!r} or its day is not as the ECB "
            f"writes them. {_WHICH}"
        )
    return ExchangeRate(day, EURO, code.upper(), Decimal(rate), "ecb")
