"""Cuts the bookings into DATEV's files: within one fiscal year, and not too long."""

from collections.abc import Iterator
from contextlib import ExitStack
from datetime import date, timedelta
from itertools import groupby
from typing import TextIO

from onerater.errors import RefusedError
from onerater.exports.charts import Chart
from onerater.exports.datev.bookings import Bookkeeper, NoAccountError
from onerater.exports.datev.layout import (
    ADVISER_UNSET,
    CLIENT_UNSET,
    ENCODING,
    booking_lines,
    head_lines,
)
from onerater.exports.draft import Draft
from onerater.exports.entries import read_entries
from onerater.exports.spans import Span
from onerater.rating.money import places

BOOKINGS_MAX = 99_999


def write_datev(draft: Draft) -> None:
    if places(draft.accounting) > 2:
        raise RefusedError(f"DATEV keeps two decimal places, too few for {draft.accounting}.")
    for _, alike in groupby(draft.spans, _header_settings):
        spans = list(alike)
        _warn_of_assumptions(draft, spans[0].chart)
        _write_batches(draft, spans)
    if not draft.files:
        _open_batch(draft, draft.spans[:1], draft.spans[0].first).close()


def _write_batches(draft: Draft, spans: list[Span]) -> None:
    with ExitStack() as batch:
        file, year_end, room = None, date.min, 0
        for day, count, lines in _booked(draft, spans):
            # An entry stays in one file.
            if file is None or day > year_end or count > room:
                batch.close()
                file = batch.enter_context(_open_batch(draft, spans, day))
                year_end, room = _fiscal_year(spans[0].chart, day)[1], BOOKINGS_MAX
            file.write(lines)
            room -= count


def _booked(draft: Draft, spans: list[Span]) -> Iterator[tuple[date, int, str]]:
    """Yields each entry's day, how many bookings it has, and their lines."""
    for span in spans:
        bookkeeper, is_locked = Bookkeeper(draft, span.chart), _is_locked(span)
        with read_entries(draft.connection, draft.accounting, span) as entries:
            for entry in entries:
                if entry[0].accounting_amount is None:
                    continue
                try:
                    bookings = bookkeeper.bookings(entry)
                except NoAccountError:
                    draft.is_complete = False
                    continue
                if bookings:
                    lines = booking_lines(entry, bookings, draft.accounting, is_locked)
                    yield entry[0].date, len(bookings), lines


def _open_batch(draft: Draft, spans: list[Span], day: date) -> TextIO:
    chart = spans[0].chart
    start, end = _fiscal_year(chart, day)
    first, last = max(start, spans[0].first), min(end, spans[-1].last)
    name = f"EXTF_Buchungsstapel_{first:%Y%m%d}_{last:%Y%m%d}_{len(draft.files) + 1:03}.csv"
    file = draft.new_file(name, ENCODING)
    file.write(head_lines(chart, draft.accounting, start, first, last, _is_locked(spans[0])))
    return file


def _fiscal_year(chart: Chart, day: date) -> tuple[date, date]:
    month = chart.datev.fiscal_year_first_month
    start = date(day.year - (day.month < month), month, 1)
    return start, start.replace(year=start.year + 1) - timedelta(days=1)


def _is_locked(span: Span) -> bool:
    return span.chart.datev.lock and span.closing is not None


def _header_settings(span: Span) -> object:
    datev = span.chart.datev
    numbers = (datev.adviser, datev.client, datev.fiscal_year_first_month, datev.account_length)
    return numbers, span.chart.preset, _is_locked(span)


def _warn_of_assumptions(draft: Draft, chart: Chart) -> None:
    if chart.preset and not chart.settings.chart:
        draft.warn("chart", "The accounts are those of SKR03, as books.chart is not set.")
    if not (chart.datev.adviser and chart.datev.client):
        draft.warn(
            "adviser",
            f"The header has {chart.datev.adviser or ADVISER_UNSET} as the adviser's number and "
            f"{chart.datev.client or CLIENT_UNSET} as the client's. Ask your tax adviser for both, "
            "and set adviser and client in books.datev.",
        )
