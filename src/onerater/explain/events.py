"""The very events behind a usage line: those that its measurement saw, whatever came since."""

import io
from collections.abc import Iterator
from typing import Any

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.planner import use_indexes
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import NotFoundError, RefusedError
from onerater.invoices.store.invoices import find_invoice
from onerater.rating.periods import format_time
from onerater.spreadsheets.writing import write_csv

_ROWS_PER_CHUNK = 5_000
_HEADER = ("id", "time", "meter", "value", "received_at", "role", "is_new")

# `seen_before` is the watermark of the part before. A part that was offered again after its
# invoice was voided stands where the original stood.
_MEASUREMENT = """
    WITH RECURSIVE origin AS (
        SELECT part, replaces FROM measurements WHERE id = %(id)s
        UNION ALL SELECT m.part, m.replaces FROM measurements m JOIN origin o ON m.id = o.replaces)
    SELECT m.*, p.full_seconds, o.part AS original_part, (
        SELECT max(b.watermark) FROM measurements b
        WHERE (b.subscription, b.period_start, b.meter) = (m.subscription, m.period_start, m.meter)
          AND b.part < o.part) AS seen_before
    FROM measurements m JOIN usage_periods p USING (subscription, period_start),
         (SELECT min(part) AS part FROM origin) o
    WHERE m.id = %(id)s
"""

_SEEN = "events_seen(%(subscription)s, %(meter)s, %(watermark)s)"
_COLUMNS = "id, time, coalesce(label, trim_scale(value)::text) AS value, received_at"
_IS_NEW = "seq > coalesce(%(seen_before)s::bigint, 0)"
_WITHIN = "time >= %(period_start)s AND time < %(period_end)s"
_CARRIED_IN = f"""
    FROM {_SEEN} WHERE %(is_level)s AND time < %(period_start)s ORDER BY time DESC, id DESC LIMIT 1
"""
_WITHDRAWN = f"""
    FROM events_seen(%(subscription)s, %(meter)s, %(seen_before)s::bigint)
    WHERE %(seen_before)s::bigint IS NOT NULL AND {_WITHIN} AND seq IN (
        SELECT event FROM event_voids WHERE subscription = %(subscription)s
          AND seq > %(seen_before)s::bigint AND seq <= %(watermark)s)
"""
_EVENTS_BEHIND = f"""
    (SELECT {_COLUMNS}, 'carried_in' AS role, {_IS_NEW} AS is_new {_CARRIED_IN})
    UNION ALL SELECT {_COLUMNS}, 'counted', {_IS_NEW} FROM {_SEEN} WHERE {_WITHIN}
    UNION ALL SELECT {_COLUMNS}, 'withdrawn', true {_WITHDRAWN}
"""
EVENT_COUNTS = f"""
    SELECT count(*) AS events, count(*) FILTER (WHERE {_IS_NEW}) AS new_events,
           (SELECT count(*) {_WITHDRAWN}) AS withdrawn_events,
           (SELECT trim_scale(value)::text {_CARRIED_IN}) AS carried_in
    FROM {_SEEN} WHERE {_WITHIN}
"""


def find_line(connection: Connection, invoice: Any, position: int) -> Any:
    line = connection.execute(
        "SELECT * FROM invoice_lines WHERE invoice = %s AND position = %s", [invoice.id, position]
    ).fetchone()
    if line is None:
        raise NotFoundError(
            f"{invoice.number} has no line {position}; it has {invoice.line_count}."
        )
    return line


def measurement_of(connection: Connection, line: Any) -> Any:
    return connection.execute(_MEASUREMENT, {"id": line.measurement}).fetchone()


def events_csv(engine: Engine, number: str, position: int | None = None) -> Iterator[str]:
    """Chunks of CSV for one line, or for every usage line. Errors are raised before the first."""
    with engine.db.connection() as connection:
        invoice, book = find_invoice(connection, number), load_price_book(connection)
        positions = range(1, invoice.line_count + 1) if position is None else [position]
        measured = {
            n: measurement_of(connection, find_line(connection, invoice, n)) for n in positions
        }
    queries = {
        n: m._asdict() | {"is_level": book.meters[m.meter].is_level}
        for n, m in measured.items()
        if m and m.watermark is not None
    }
    if not queries:
        which = invoice.number if position is None else f"Line {position} of {invoice.number}"
        raise RefusedError(f"{which} has no usage whose events we hold.")
    return _chunks(engine, queries)


def _chunks(engine: Engine, queries: dict[int, dict[str, Any]]) -> Iterator[str]:
    """Each chunk is its own query, so a slow download holds no connection."""
    yield _as_csv([])
    for position, parameters in queries.items():
        after = ("-infinity", "", "")
        while rows := _rows_after(engine, parameters, after):
            after = (rows[-1].time.isoformat(), rows[-1].id, rows[-1].role)
            cells = [
                (
                    position,
                    row.id,
                    format_time(row.time),
                    parameters["meter"],
                    row.value,
                    format_time(row.received_at),
                    row.role,
                    "yes" if row.is_new else "no",
                )
                for row in rows
            ]
            yield _as_csv(cells).partition("\n")[2]


def _rows_after(
    engine: Engine, parameters: dict[str, Any], after: tuple[str, str, str]
) -> list[Any]:
    with engine.db.transaction() as connection:
        use_indexes(connection)
        return connection.execute(
            f"""
            SELECT * FROM ({_EVENTS_BEHIND}) e
            WHERE time >= %(time)s::timestamptz AND time <= coalesce((
                      SELECT time FROM {_SEEN} WHERE {_WITHIN} AND time > %(time)s::timestamptz
                      ORDER BY time OFFSET {_ROWS_PER_CHUNK} LIMIT 1), 'infinity')
              AND (time, id, role) > (%(time)s::timestamptz, %(event)s, %(role)s)
            ORDER BY time, id, role LIMIT {_ROWS_PER_CHUNK}
            """,
            parameters | dict(zip(("time", "event", "role"), after, strict=True)),
            prepare=False,
        ).fetchall()


def _as_csv(rows: list[Any]) -> str:
    text = io.StringIO(newline="")
    write_csv(text, ("line", *_HEADER), rows)
    return text.getvalue()
