"""The very events behind a usage line: those that its measurement saw, whatever came since."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onerater.audit.checks.history import History, read_histories
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import NotFoundError, RefusedError
from onerater.explain.measured import Measured, find_measured
from onerater.explain.rates import legs_of, turns_of
from onerater.invoices.store.invoice_lines import StoredLine, find_line
from onerater.invoices.store.invoices import Invoice, find_invoice
from onerater.rating.periods import format_time
from onerater.spreadsheets.writing import write_csv
from onerater.usage.store.events.behind_a_line import EventBehind, events_behind, property_names
from onerater.usage.store.events.groups import Grouping, by_rate_in_turn
from onerater.usage.store.events.quantities import Window

_ROWS_PER_CHUNK = 5_000
_HEADER = ("id", "time", "meter", "value", "received_at", "role", "is_new")
# For each meter. Names beyond these are likely to be values that were sent as names.
_PROPERTY_COLUMNS_MAX = 100


class _Query(NamedTuple):
    window: Window
    seen_before: int | None
    group: tuple[Grouping, str] | None


def line_of(connection: Connection, invoice: Invoice, position: int) -> StoredLine:
    line = find_line(connection, invoice.id, position)
    if line is None:
        raise NotFoundError(
            f"{invoice.number} has no line {position}; it has {invoice.line_count}."
        )
    return line


def events_csv(engine: Engine, number: str, position: int | None = None) -> Iterator[str]:
    """Returns chunks of CSV for one line, or all usage lines. Any error comes before the first."""
    with engine.db.transaction() as connection:
        invoice, book = find_invoice(connection, number), load_price_book(connection)
        positions = range(1, invoice.line_count + 1) if position is None else [position]
        measured = {
            n: find_measured(connection, line_of(connection, invoice, n).measurement)
            for n in positions
        }
        # Read to the end, which closes their cursors.
        histories = {
            history.subscription.id: history
            for name in {m.subscription for m in measured.values() if m}
            for history in read_histories(connection, name)
        }
        queries = {
            n: _query(book, histories[m.subscription], m)
            for n, m in measured.items()
            if m and m.meter and m.watermark is not None
        }
        names = {
            name
            for window, seen_before in {query[:2] for query in queries.values()}
            for name in property_names(connection, window, seen_before, _PROPERTY_COLUMNS_MAX)
        }
    if not queries:
        which = invoice.number if position is None else f"Line {position} of {invoice.number}"
        raise RefusedError(f"{which} has no usage whose events we have.")
    return _chunks(engine, queries, sorted(names))


def _query(book: PriceBook, history: History, measurement: Measured) -> _Query:
    turns = turns_of(measurement, legs_of(book, history, measurement))
    group = (by_rate_in_turn(turns), measurement.rate) if turns else None
    return _Query(measurement.window(book), measurement.seen_before, group)


def _chunks(engine: Engine, queries: dict[int, _Query], names: list[str]) -> Iterator[str]:
    """Yields the CSV with a query for each chunk, so a slow download keeps no connection."""
    header = ("line", *_HEADER, *(f"properties.{name}" for name in names))
    opening = _as_csv(header, [])
    yield opening
    for position, query in queries.items():
        after = None
        while rows := _rows_after(engine, query, after):
            after = rows[-1]
            cells = [
                (
                    position,
                    row.id,
                    format_time(row.time),
                    query.window.meter,
                    row.value,
                    format_time(row.received_at),
                    row.role,
                    "yes" if row.is_new else "no",
                    *map((row.properties or {}).get, names),
                )
                for row in rows
            ]
            yield _as_csv(header, cells).removeprefix(opening)


def _rows_after(engine: Engine, query: _Query, after: EventBehind | None) -> list[EventBehind]:
    window, seen_before, group = query
    with engine.db.transaction() as connection:
        use_indexes(connection)
        return events_behind(connection, window, seen_before, after, _ROWS_PER_CHUNK, group)


def _as_csv(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    text = io.StringIO(newline="")
    write_csv(text, header, rows)
    return text.getvalue()
