"""Exporting the journal's days in one of the formats."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Annotated, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator

from onerater.catalog.books import Preset
from onerater.core.engine import Engine
from onerater.currencies.rates import accounting_currency
from onerater.exports.beancount import write_beancount
from onerater.exports.datev.batches import write_datev
from onerater.exports.draft import Draft
from onerater.exports.entries import valued_snapshot
from onerater.exports.missing import missing_account_warnings, missing_rate_warnings
from onerater.exports.plain_csv import write_plain_csv
from onerater.exports.spans import ChartedDays, load_spans
from onerater.exports.xero import write_xero
from onerater.rating.fields import lower_case

ExportFormat = Literal["csv", "datev", "xero", "beancount"]


class ExportQuery(ChartedDays):
    format: Annotated[ExportFormat, BeforeValidator(lower_case)] = "csv"


class Export(BaseModel):
    file_name: str
    media_type: str
    # More than one come as a zip.
    files: int
    # Whether every entry is in it.
    is_complete: bool
    # Whether any day is in the chart of its closing.
    has_closed_days: bool
    warnings: list[str]


class _Format(NamedTuple):
    write: Callable[[Draft], None]
    media_type: str
    # For a catalog that maps no account.
    fallback: Preset | None = None
    # It has only the accounting currency.
    needs_rates: bool = False


_FORMATS: dict[ExportFormat, _Format] = {
    "csv": _Format(write_plain_csv, "text/csv; charset=utf-8"),
    "datev": _Format(write_datev, "text/csv; charset=windows-1252", "skr03", needs_rates=True),
    "xero": _Format(write_xero, "text/csv; charset=utf-8", "xero", needs_rates=True),
    "beancount": _Format(write_beancount, "text/plain; charset=utf-8"),
}


def export_journal(engine: Engine, query: ExportQuery, output: IO[bytes]) -> Export:
    """Writes the days' entries once all are read. For closed days the bytes never change."""
    first, last = query.days(engine)
    format = _FORMATS[query.format]
    with TemporaryDirectory() as folder:
        with valued_snapshot(engine, last, last) as connection:
            spans = load_spans(
                connection, first, last, format.fallback, latest_chart=query.latest_chart
            )
            draft = Draft(connection, accounting_currency(connection), spans, Path(folder))
            unvalued = missing_rate_warnings(connection, draft.accounting, first, last)
            format.write(draft)
        draft.copy_to(output)
    of_chart = [*missing_account_warnings(spans), *draft.warnings.values()]
    if of_chart and spans[0].closing:
        of_chart.append("Closed days keep their chart, unless you ask for the latest chart.")
    is_complete = draft.is_complete and not (unvalued and format.needs_rates)
    left_out = [] if is_complete else ["Entries that lack a rate or an account are left out."]
    is_one = len(draft.files) == 1
    return Export(
        file_name=draft.files[0].name if is_one else f"{query.format}_{draft.days}.zip",
        media_type=format.media_type if is_one else "application/zip",
        files=len(draft.files),
        is_complete=is_complete,
        has_closed_days=spans[0].closing is not None,
        warnings=[*left_out, *unvalued, *of_chart],
    )
