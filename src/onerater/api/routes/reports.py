"""The reports that close a month, as JSON or CSV."""

from typing import Annotated, Any, Literal

from fastapi import Query, Response

from onerater.api.frame import Acting, new_router
from onerater.reports.ageing import AgeingRow, stream_ageing
from onerater.reports.report import AsOf, Between, Report, StreamedReport
from onerater.reports.roll_forward import RollForwardRow, roll_forward
from onerater.reports.tax import TaxRow, tax_report
from onerater.reports.unbilled import UnbilledRow, stream_unbilled_usage
from onerater.web.downloads import download

router = new_router("reports")

Format = Literal["json", "csv"]
_OR_CSV: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/csv": {"schema": {"type": "string"}}}}
}


class AsOfQuery(AsOf):
    format: Format = "json"


class BetweenQuery(Between):
    format: Format = "json"


@router.get("/reports/ageing", response_model=Report[AgeingRow], responses=_OR_CSV)
def report_ageing(engine: Acting, query: Annotated[AsOfQuery, Query()]) -> Response:
    return _reply(stream_ageing(engine, query), query.format)


@router.get("/reports/tax", response_model=Report[TaxRow], responses=_OR_CSV)
def report_tax(engine: Acting, query: Annotated[BetweenQuery, Query()]) -> Response:
    return _reply(tax_report(engine, query).streamed(), query.format)


@router.get("/reports/unbilled", response_model=Report[UnbilledRow], responses=_OR_CSV)
def report_unbilled_usage(engine: Acting, query: Annotated[AsOfQuery, Query()]) -> Response:
    return _reply(stream_unbilled_usage(engine, query), query.format)


@router.get("/reports/roll-forward", response_model=Report[RollForwardRow], responses=_OR_CSV)
def report_roll_forward(engine: Acting, query: Annotated[BetweenQuery, Query()]) -> Response:
    return _reply(roll_forward(engine, query).streamed(), query.format)


def _reply(report: StreamedReport[Any], format: Format) -> Response:
    if format == "json":
        return download(report.write_json, "application/json")
    return download(report.write_csv, "text/csv")
