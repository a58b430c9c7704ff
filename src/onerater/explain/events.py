"""The very events behind a usage line: those that its measurement saw, whatever came since."""

import io
from collections.abc import Iterator, Sequence

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import NotFoundError, RefusedError
from onerater.explain.measured import find_measured
from onerater.invoices.store.invoice_lines import StoredLine, find_line
from onerater.invoices.store.invoices import Invoice, find_invoice
from onerater.rating.periods import format_time
from onerater.spreadsheets.writing import write_csv
from onerater.usage.store.events.behind_a_line import EventBehind, events_behind
from onerater.usage.store.events.quantities import Window

_ROWS_PER_CHUNK = 5_000
_HEADER = ("id", "time", "meter", "value", "received_at", "role", "is_new")


def line_of(connection: Connection, invoice: Invoice, position: int) -> StoredLine:
    line = find_line(connection, invoice.id, position)
    if line is None:
        raise NotFoundError(
            f"{invoice.number} has no line {position}; it has {invoice.line_count}."
        )
    return line


def events_csv(engine: Engine, number: str, position: int | None = None) -> Iterator[str]:
    """Returns chunks of CSV for one line, or all usage lines. Any error comes before the first."""
    with engine.db.connection() as connection:
        invoice, book = find_invoice(connection, number), load_price_book(connection)
        positions = range(1, invoice.line_count + 1) if position is None else [position]
        measured = {
            n: find_measured(connection, line_of(connection, invoice, n).measurement)
            for n in positions
        }
    queries = {
        n: (m.window(book), m.seen_before)
        for n, m in measured.items()
        if m and m.watermark is not None
    }
    if not queries:
        which = invoice.number if position is None else f"Line {position} of {invoice.number}"
        raise RefusedError(f"{which} has no usage whose events we have.")
    return _chunks(engine, queries)


def _chunks(engine: Engine, queries: dict[int, tuple[Window, int | None]]) -> Iterator[str]:
    """Yields the CSV with a query for each chunk, so a slow download keeps no connection."""
    yield _as_csv([])
    for position, (window, seen_before) in queries.items():
        after = None
        while rows := _rows_after(engine, window, seen_before, after):
            after = rows[-1]
            cells = [
                (
                    position,
                    row.id,
                    format_time(row.time),
                    window.meter,
                    row.value,
                    format_time(row.received_at),
                    row.role,
                    "yes" if row.is_new else "no",
                )
                for row in rows
            ]
            yield _as_csv(cells).partition("\n")[2]


def _rows_after(
    engine: Engine, window: Window, seen_before: int | None, after: EventBehind | None
) -> list[EventBehind]:
    with engine.db.transaction() as connection:
        use_indexes(connection)
        return events_behind(connection, window, seen_before, after, _ROWS_PER_CHUNK)


def _as_csv(rows: Sequence[Sequence[object]]) -> str:
    text = io.StringIO(newline="")
    write_csv(text, ("line", *_HEADER), rows)
    return text.getvalue()
