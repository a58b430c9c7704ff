"""Which catalog counts for which days: for a closed day, the one of the closing that closed it."""

from datetime import date, timedelta
from typing import NamedTuple

from pydantic import Field

from onerater.catalog.books import BookSettings, Preset
from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.exports.charts import Chart
from onerater.reports.report import Between


class ChartedDays(Between):
    latest_chart: bool = Field(
        default=False, description="Use today's accounts and debtor numbers for closed days too."
    )


class Span(NamedTuple):
    first: date
    last: date
    # The id of the closing that closed these days.
    closing: int | None
    chart: Chart


class _Closed(NamedTuple):
    id: int
    through: date
    catalog_version: int | None


# A closing still holds as far as the furthest that any later reopening went back.
_CLOSED = """
    SELECT id, through, catalog_version FROM (
        SELECT id, action, catalog_version,
               min(coalesce(through, '-infinity')) OVER (ORDER BY id DESC) AS through
        FROM closings) held
    WHERE action = 'close' AND through >= %s ORDER BY id
"""


def load_spans(
    connection: Connection,
    first: date,
    last: date,
    fallback: Preset | None = None,
    *,
    latest_chart: bool = False,
) -> list[Span]:
    """Cuts the days into spans, in order. With `latest_chart`, all of them are as open days are."""
    book, spans = load_price_book(connection), []
    for closed in [] if latest_chart else fetch_all(connection, _Closed, _CLOSED, [first]):
        if first <= (end := min(closed.through, last)):
            chart = _chart(book, closed.catalog_version, fallback)
            spans.append(Span(first, end, closed.id, chart))
            first = end + timedelta(days=1)
    if first <= last:
        spans.append(Span(first, last, None, _chart(book, book.version, fallback)))
    return spans


def _chart(book: PriceBook, version: int | None, fallback: Preset | None) -> Chart:
    if not version:
        return Chart(BookSettings(), None, fallback)
    catalog = book.versions[version].catalog
    return Chart(catalog.read_books() or BookSettings(), catalog.seller.country, fallback)
