"""The reports that close a month, as JSON or CSV."""

from typing import Annotated, Any, Literal

from fastapi import Query, Response

from onerater.api.frame import Acting, new_router
from onerater.reports.ageing import AgeingRow, stream_ageing
from onerater.reports.deferred_revenue import DeferredRow, deferred_revenue
from onerater.reports.eu_sales import EuSalesPeriods, EuSalesRow, eu_sales
from onerater.reports.mrr.movement import MrrRow, mrr_movement
from onerater.reports.report import AsOf, Between, Report, StreamedReport
from onerater.reports.revenue import RevenueRow, revenue_report
from onerater.reports.roll_forward import RollForwardRow, roll_forward
from onerater.reports.statement import (
    CustomerBetween,
    StatementRow,
    customer_statement,
    statement_pdf,
)
from onerater.reports.tax import TaxRow, tax_report
from onerater.reports.unbilled import UnbilledRow, stream_unbilled_usage
from onerater.web.downloads import download

router = new_router("reports")

Format = Literal["json", "csv"]
_OR_CSV: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/csv": {"schema": {"type": "string"}}}}
}
_OR_CSV_OR_PDF: dict[int | str, dict[str, Any]] = {
    200: {"content": {**_OR_CSV[200]["content"], "application/pdf": {}}}
}


class AsOfQuery(AsOf):
    format: Format = "json"


class BetweenQuery(Between):
    format: Format = "json"


class EuSalesQuery(EuSalesPeriods):
    format: Format = "json"


class StatementQuery(CustomerBetween):
    format: Literal[Format, "pdf"] = "json"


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


@router.get("/reports/revenue", response_model=Report[RevenueRow], responses=_OR_CSV)
def report_revenue(engine: Acting, query: Annotated[BetweenQuery, Query()]) -> Response:
    return _reply(revenue_report(engine, query).streamed(), query.format)


@router.get("/reports/deferred-revenue", response_model=Report[DeferredRow], responses=_OR_CSV)
def report_deferred_revenue(engine: Acting, query: Annotated[BetweenQuery, Query()]) -> Response:
    return _reply(deferred_revenue(engine, query).streamed(), query.format)


@router.get("/reports/mrr", response_model=Report[MrrRow], responses=_OR_CSV)
def report_mrr(engine: Acting, query: Annotated[BetweenQuery, Query()]) -> Response:
    return _reply(mrr_movement(engine, query).streamed(), query.format)


@router.get("/reports/eu-sales", response_model=Report[EuSalesRow], responses=_OR_CSV)
def report_eu_sales(engine: Acting, query: Annotated[EuSalesQuery, Query()]) -> Response:
    return _reply(eu_sales(engine, query), query.format)


@router.get("/reports/statement", response_model=Report[StatementRow], responses=_OR_CSV_OR_PDF)
def report_statement(engine: Acting, query: Annotated[StatementQuery, Query()]) -> Response:
    if query.format == "pdf":
        return Response(statement_pdf(engine, query), media_type="application/pdf")
    return _reply(customer_statement(engine, query).streamed(), query.format)


def _reply(report: StreamedReport[Any], format: Format) -> Response:
    if format == "json":
        return download(report.write_json, "application/json")
    return download(report.write_csv, "text/csv")
