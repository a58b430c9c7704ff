"""The journal: its export, and its trial balance."""

import json
from typing import Annotated, Any

from fastapi import Query, Response

from onerater.api.frame import Acting, new_router
from onerater.exports.journal import ExportQuery
from onerater.exports.spans import ChartedDays
from onerater.exports.trial_balance import TrialBalance, trial_balance
from onerater.web.journal_export import download_journal

router = new_router("journal")

_BINARY = {"schema": {"type": "string", "format": "binary"}}
_FILE: dict[int | str, dict[str, Any]] = {
    200: {"content": dict.fromkeys(("text/csv", "text/plain", "application/zip"), _BINARY)}
}
# Proxies refuse long headers.
_WARNINGS_MAX = 10


@router.get("/journal/export", response_class=Response, responses=_FILE)
def export_journal(engine: Acting, query: Annotated[ExportQuery, Query()]) -> Response:
    """One file, or a zip where the format needs several. For closed days, always the same bytes.

    `Export-Complete` is false if entries are left out. `Export-Warnings` is a JSON list that
    names what is missing.
    """
    response, export = download_journal(engine, query)
    response.headers["Export-Complete"] = json.dumps(export.is_complete)
    response.headers["Export-Warnings"] = json.dumps(export.warnings[:_WARNINGS_MAX])
    return response


@router.get("/journal/trial-balance")
def get_trial_balance(engine: Acting, query: Annotated[ChartedDays, Query()]) -> TrialBalance:
    return trial_balance(engine, query)
