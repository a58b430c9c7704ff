"""The reports that close a month, as JSON or CSV."""

from io import StringIO
from typing import Annotated, Any, Literal

from fastapi import Query, Response

from onerater.api.frame import Acting, new_router
from onerater.reports.ageing import AgeingRow, ageing
from onerater.reports.report import AsOf, Between, Report
from onerater.reports.roll_forward import RollForwardRow, roll_forward
from onerater.reports.tax import TaxRow, tax_report
from onerater.reports.unbilled import UnbilledRow, unbilled_usage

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
    return _reply(ageing(engine, query), query.format)


@router.get("/reports/tax", response_model=Report[TaxRow], responses=_OR_CSV)
def report_tax(engine: Acting, query: Annotated[BetweenQuery, Query()]) -> Response:
    return _reply(tax_report(engine, query), query.format)


@router.get("/reports/unbilled", response_model=Report[UnbilledRow], responses=_OR_CSV)
def report_unbilled_usage(engine: Acting, query: Annotated[AsOfQuery, Query()]) -> Response:
    return _reply(unbilled_usage(engine, query), query.format)


@router.get("/reports/roll-forward", response_model=Report[RollForwardRow], responses=_OR_CSV)
def report_roll_forward(engine: Acting, query: Annotated[BetweenQuery, Query()]) -> Response:
    return _reply(roll_forward(engine, query), query.format)


def _reply(report: Report[Any], format: Format) -> Response:
    if format == "json":
        return Response(report.model_dump_json(), media_type="application/json")
    file = StringIO(newline="")
    report.write_csv(file)
    return Response(file.getvalue(), media_type="text/csv")
