"""The journal: its entries, its trial balance and its exports."""

from functools import partial
from typing import get_args

from starlette.responses import Response

from onerater.catalog.accounts import Account
from onerater.console.fields import Typed
from onerater.console.figures import current_figures
from onerater.console.frame import PAGE_SIZE, Visit, page
from onerater.exports.browsing import EntryFilter, list_entries
from onerater.exports.journal import ExportFormat, ExportQuery
from onerater.exports.spans import ChartedDays
from onerater.exports.trial_balance import TrialBalance, trial_balance
from onerater.reports.report import Between
from onerater.web.journal_export import download_journal

_FORMATS: dict[ExportFormat, str] = {
    "csv": "CSV",
    "datev": "DATEV",
    "xero": "Xero",
    "beancount": "Beancount",
}


def _entries(visit: Visit) -> dict[str, object]:
    which = Typed(visit.options).read(EntryFilter)
    return {"found": list_entries(visit.engine, which, PAGE_SIZE), "accounts": get_args(Account)}


def _trial_balance(visit: Visit) -> dict[str, object]:
    query = Typed(visit.options).read(ChartedDays)
    name, compute = f"trial balance {query}", partial(trial_balance, query=query)
    return {"stored": current_figures(visit.engine, name, TrialBalance, compute)}


_VIEWS = {"Entries": _entries, "Trial balance": _trial_balance}


@page("/journal", "journal")
def journal(visit: Visit) -> Response:
    first, last = Typed(visit.options).read(Between).days(visit.engine)
    shown = visit.choice("view", _VIEWS)(visit)
    days = {"first_day": first, "last_day": last}
    return visit.show("journal", views=_VIEWS, formats=_FORMATS, days=days, **shown)


@page("/journal/export", "journal")
def export(visit: Visit) -> Response:
    """Sends the file, but first says what it lacks: a download has no other place for that."""
    query = Typed(visit.options).read(ExportQuery)
    response, exported = download_journal(visit.engine, query)
    if not exported.warnings or visit.option("anyway"):
        return response
    return visit.show("journal_export", export=exported, name=_FORMATS[query.format])
