"""Usage events from CSV or JSON Lines, in committed batches."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from operator import attrgetter
from typing import Any, BinaryIO, NamedTuple

import msgspec

from onerater.catalog.aggregations import AGGREGATIONS
from onerater.catalog.model import Meter
from onerater.catalog.pricebook import load_price_book
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.transactions import require_own_commits
from onerater.errors import InvalidInputError, TooLargeError
from onerater.imports import cells
from onerater.imports.property_columns import PROPERTY_COLUMN, PropertyColumns
from onerater.imports.reports import Progress, Report, batched, length_of_row
from onerater.rating.periods import format_time, parse_time
from onerater.spreadsheets import DateOrder, DecimalMark, NumberReader, Row, Table, open_table
from onerater.spreadsheets.numbers import looks_like_number
from onerater.spreadsheets.records import LINE_CHARACTERS_MAX
from onerater.spreadsheets.table import Source, open_seekable
from onerater.subscriptions.store.customers import customer_zones
from onerater.usage.ingest import BATCH_SIZE_MAX, record_batches_on
from onerater.usage.tallying import update_tallies

REQUIRED = ("id", "customer", "meter", "time")
OPTIONAL = ("value", "subscription")

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_UTC_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z")
# Milliseconds are let through, to be rejected with the reason that the API gives.
_UNIX_TIME = re.compile(r"[0-9]{10,13}(\.[0-9]+)?")
_JSON = msgspec.json.Decoder(float_hook=Decimal)


class UsageReport(Report):
    """Each event is counted under exactly one heading, as in the API's reply."""

    accepted: int = 0
    duplicate: int = 0
    parked: int = 0


class _Entry(NamedTuple):
    line: int
    length: int
    event: Any
    problem: str | None = None


def import_usage(
    engine: Engine,
    source: Source,
    *,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
    progress: Progress = lambda done, total: None,
) -> UsageReport:
    """Stores a file's events. It can be run again: those stored already count as duplicates."""
    require_own_commits(engine, "An import")
    report = UsageReport()
    with open_seekable(source) as file, engine.db.connection() as connection:
        start = file.tell()
        is_json = _is_json_lines(file.read(4096))
        file.seek(start)
        if is_json:
            total = sum(1 for _ in _json_lines(file))
            file.seek(start)
            entries = (_json_entry(*numbered) for numbered in _json_lines(file))
            _store(connection, engine, entries, report, total, progress)
        else:
            with open_table(file, REQUIRED, OPTIONAL, PROPERTY_COLUMN) as table:
                report.unknown_columns = list(table.unknown_columns)
                meters = load_price_book(connection).meters
                reader = _CsvReader(table, meters, date_order, decimal_mark)
                total = cells.check_file(table, reader.event)
                _store(connection, engine, map(reader.entry, table), report, total, progress)
        counts = report.model_dump(exclude={"rejected", "unknown_columns"})
        record_activity(connection, engine, "usage imported", "import", **counts)
    update_tallies(engine)
    return report


def _store(
    connection: Connection,
    engine: Engine,
    entries: Iterable[_Entry],
    report: UsageReport,
    total: int,
    progress: Progress,
) -> None:
    done = 0
    for batch in batched(entries, BATCH_SIZE_MAX, attrgetter("length")):
        readable = [entry for entry in batch if entry.problem is None]
        events = [entry.event for entry in readable]
        _place_in_zones(connection, events)
        [receipt] = record_batches_on(connection, [events], engine.now())
        report.accepted += receipt.accepted
        report.duplicate += receipt.duplicate
        report.parked += receipt.parked
        rejections = [(e.line, e.event.get("id"), e.problem) for e in batch if e.problem]
        rejections += [(readable[r.index].line, r.id, r.reason) for r in receipt.rejected]
        for rejection in sorted(rejections):
            report.reject(*rejection)
        done += len(batch)
        progress(done, total)


def _place_in_zones(connection: Connection, events: list[Any]) -> None:
    """Gives local times their customers' zones in one query. Ingestion would ask once for each."""
    local = [e for e in events if type(e) is dict and isinstance(e.get("time"), date)]
    if not local:
        return
    zones = customer_zones(connection, {event["customer"] for event in local})
    for event in local:
        # Left as written, ingestion rejects it with the reason, or keeps it for a new customer.
        event["time"] = event["time"].isoformat()
        if zone := zones.get(event["customer"]):
            with suppress(InvalidInputError):
                event["time"] = format_time(parse_time(event["time"], zone))


class _CsvReader:
    def __init__(
        self,
        table: Table,
        meters: Mapping[str, Meter],
        order: DateOrder | None,
        mark: DecimalMark | None,
    ) -> None:
        self._table, self._meters = table, meters
        self._dates = table.dates("time", order=order)
        self._properties = PropertyColumns(table, meters)
        self._numbers = NumberReader(self._numeric_cells, mark, table.separator == ",")

    def entry(self, row: Row) -> _Entry:
        try:
            return _Entry(row.line, length_of_row(row), self.event(row))
        except InvalidInputError as error:
            return _Entry(row.line, length_of_row(row), row.cells, str(error))

    def event(self, row: Row) -> dict[str, object]:
        line, texts = row
        cells.check_ids(row, ("id", "customer"))
        meter = cells.catalog_name(texts["meter"], self._meters)
        return {
            "id": texts["id"],
            "customer": texts["customer"],
            "meter": meter,
            "time": self._time(texts["time"], line),
            "value": self._value(meter, texts["value"], line),
            "subscription": texts["subscription"] or None,
            "properties": self._properties.read(row, meter),
        }

    def _time(self, text: str, line: int) -> object:
        if not text or _UTC_TIME.fullmatch(text):
            return text or None
        return Decimal(text) if _UNIX_TIME.fullmatch(text) else self._dates.read(text, line)

    def _value(self, meter: str, text: str, line: int) -> object:
        if not self._is_numeric(meter, text):
            return text or None
        # Most values are small whole numbers, which ingestion takes far faster as int.
        return int(text) if len(text) < 16 and text.isdecimal() else self._numbers.read(text, line)

    def _is_numeric(self, meter: str, text: str) -> bool:
        if meter in self._meters:
            return bool(text) and AGGREGATIONS[self._meters[meter].aggregation].value != "label"
        # The event is parked as text, and by then the file's decimal mark is forgotten.
        return ("," in text or "." in text) and looks_like_number(text)

    def _numeric_cells(self) -> Iterator[tuple[int, str]]:
        """Yields the values that should be numbers, with their lines.

        Labels are left out, so that one like 1,5 settles nothing about the numbers.
        """
        for line, texts in self._table:
            if self._is_numeric(cells.catalog_name(texts["meter"], self._meters), texts["value"]):
                yield line, texts["value"]


def _is_json_lines(head: bytes) -> bool:
    head = head.removeprefix(_BYTE_ORDER_MARK).lstrip()
    if re.match(rb"\[\s*[{\]]|\{\s*\n", head):
        raise InvalidInputError(
            "The file is JSON, but not JSON Lines. Write one whole event on each line,"
            " for instance with jq -c '.[]'."
        )
    return head.startswith(b"{")


def _json_lines(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    number = 0
    while line := file.readline(LINE_CHARACTERS_MAX):
        number += 1
        if len(line) == LINE_CHARACTERS_MAX:
            raise TooLargeError(
                f"Line {number} reaches the limit of {LINE_CHARACTERS_MAX:,} characters."
                " Write one event on each line."
            )
        if text := line.removeprefix(_BYTE_ORDER_MARK).strip():
            yield number, text


def _json_entry(line: int, text: bytes) -> _Entry:
    try:
        return _Entry(line, len(text), _JSON.decode(text))
    except (ValueError, ArithmeticError, RecursionError, msgspec.DecodeError) as error:
        return _Entry(line, len(text), {}, f"not one JSON object in UTF-8 ({error})")
