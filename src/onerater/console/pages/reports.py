"""The reports that close a month, on the page and as CSV."""

from collections.abc import Callable
from typing import Any, NamedTuple

from starlette.responses import Response

from onerater.console.fields import Typed
from onerater.console.figures import current_figures
from onerater.console.frame import Visit, attachment, page
from onerater.console.report_charts import (
    SCHEDULE,
    Chart,
    Grid,
    deferred_charts,
    mrr_charts,
    revenue_charts,
    revenue_grids,
)
from onerater.core.engine import Engine
from onerater.reports.ageing import AgeingRow, ageing, stream_ageing
from onerater.reports.deferred_revenue import DeferredRow, deferred_revenue
from onerater.reports.eu_sales import EuSalesPeriods, EuSalesRow, eu_sales
from onerater.reports.mrr.movement import MrrRow, mrr_movement
from onerater.reports.report import AsOf, Between, Report, StreamedReport
from onerater.reports.revenue import RevenueRow, revenue_report
from onerater.reports.roll_forward import RollForwardRow, roll_forward
from onerater.reports.tax import TaxRow, tax_report
from onerater.reports.unbilled import UnbilledRow, stream_unbilled_usage
from onerater.web.downloads import download

_ROWS_SHOWN = 100
_VALUED = "In the accounting currency"


class _Table(NamedTuple):
    title: str
    figures: dict[str, str]


class _Kind(NamedTuple):
    about: str
    dates: type[AsOf] | type[Between]
    model: Any
    run: Callable[[Engine, Any], StreamedReport[Any]]
    # Headings by field; those of money come last.
    columns: dict[str, str]
    money: dict[str, str]
    # A report with charts is short, and is shown whole.
    charts: Callable[[Any], list[Chart]] | None = None
    # Further figures of the same rows.
    more: _Table | None = None
    # Shown in place of the rows, or above them if any is in a foreign currency.
    grids: Callable[[Any], list[Grid]] | None = None
    # Without dates, it shows twelve months.
    is_monthly: bool = False

    @property
    def rows_shown(self) -> int | None:
        return None if self.charts else _ROWS_SHOWN

    def money_shown(self, has_foreign: bool) -> dict[str, str]:
        return {name: text for name, text in self.money.items() if has_foreign or text != _VALUED}


_KINDS = {
    "Ageing": _Kind(
        "Who owed what at the end of the day, by days overdue.",
        AsOf,
        Report[AgeingRow],
        stream_ageing,
        {"name": "Customer"},
        {
            "not_due": "Not due",
            "days_1_30": "1–30",
            "days_31_60": "31–60",
            "days_61_90": "61–90",
            "over_90": "Over 90",
            "credit": "Credit",
            "total": "Total",
        },
    ),
    "Tax": _Kind(
        "Invoices less credit notes, by country and rate.",
        Between,
        Report[TaxRow],
        lambda engine, between: tax_report(engine, between).streamed(),
        {
            "issuer": "Issuer",
            "country": "Country",
            "category": "Category",
            "percent": "Rate, %",
            "documents": "Documents",
        },
        {"net": "Net", "tax": "Tax", "gross": "Gross", "accounting_tax": "Tax to declare"},
    ),
    "Unbilled usage": _Kind(
        "Usage that had happened but was on no invoice, net of tax.",
        AsOf,
        Report[UnbilledRow],
        stream_unbilled_usage,
        {
            "customer": "Customer",
            "subscription": "Subscription",
            "issuer": "Billed by",
            "on_hold": "",
        },
        {"amount": "Amount"},
    ),
    "Roll-forward": _Kind(
        "Opening + invoiced − credited − paid + refunded − written off = closing.",
        Between,
        Report[RollForwardRow],
        lambda engine, between: roll_forward(engine, between).streamed(),
        {"issuer": "Issuer"},
        {
            "opening": "Opening",
            "invoiced": "Invoiced",
            "credited": "Credited",
            "paid": "Paid",
            "refunded": "Refunded",
            "written_off": "Written off",
            "closing": "Closing",
        },
    ),
    "Revenue": _Kind(
        "What was earned, net of tax, as the journal has it.",
        Between,
        Report[RevenueRow],
        lambda engine, between: revenue_report(engine, between).streamed(),
        {"month": "Month", "product": "Product"},
        {"amount": "Revenue", "accounting_amount": _VALUED},
        revenue_charts,
        grids=revenue_grids,
        is_monthly=True,
    ),
    "Deferred revenue": _Kind(
        "Invoiced and not released yet: opening + added − released = closing.",
        Between,
        Report[DeferredRow],
        lambda engine, between: deferred_revenue(engine, between).streamed(),
        {"account": "Account", "product": "Product"},
        {
            "opening": "Opening",
            "added": "Added",
            "released": "Released",
            "closing": "Closing",
            "accounting_closing": _VALUED,
        },
        deferred_charts,
        _Table("When the closing balance is earned", SCHEDULE),
    ),
    "MRR": _Kind(
        "Recurring fees for a month, after discounts, by whole months.",
        Between,
        Report[MrrRow],
        lambda engine, between: mrr_movement(engine, between).streamed(),
        {"month": "Month"},
        {
            "opening": "Opening",
            "new": "New",
            "expansion": "Expansion",
            "reactivation": "Reactivation",
            "contraction": "Contraction",
            "churn": "Churn",
            "closing": "Closing",
        },
        mrr_charts,
        _Table(
            "Customers and churn",
            {
                "opening_customers": "At the start",
                "new_customers": "New",
                "reactivated_customers": "Back",
                "churned_customers": "Lost",
                "closing_customers": "At the end",
                "customer_churn_percent": "Customer churn",
                "mrr_churn_percent": "MRR churn",
                "net_mrr_churn_percent": "Net MRR churn",
            },
        ),
        is_monthly=True,
    ),
    "EU sales": _Kind(
        "Reverse-charge sales to other member states, in the accounting currency.",
        EuSalesPeriods,
        Report[EuSalesRow],
        eu_sales,
        {"period": "Period", "vat_id": "VAT ID", "name": "Customer", "documents": "Documents"},
        {"invoiced": "Invoiced", "adjusted": "Adjusted", "amount": "To declare"},
    ),
}


class _Asked(NamedTuple):
    kind: _Kind
    title: str
    dates: AsOf | Between

    @property
    def name(self) -> str:
        return f"report {self.title} {self.dates.model_dump_json()}"

    def first_rows(self, engine: Engine) -> Report[Any]:
        if self.kind.run is stream_ageing and isinstance(self.dates, AsOf):
            return ageing(engine, self.dates, rows_max=_ROWS_SHOWN + 1)
        shown = self.kind.rows_shown
        return self.kind.run(engine, self.dates).collect(shown and shown + 1)


@page("/reports", "reports")
def reports(visit: Visit) -> Response:
    asked = _asked(visit)
    stored = current_figures(visit.engine, asked.name, asked.kind.model, asked.first_rows)
    totals = stored.content.totals if stored.content else []
    return visit.show(
        "reports",
        views=_KINDS,
        kind=asked.kind,
        dates=asked.kind.dates.model_fields,
        stored=stored,
        has_foreign=any(
            row.currency != getattr(row, "accounting_currency", row.currency) for row in totals
        ),
    )


@page("/reports/export", "reports")
def export(visit: Visit) -> Response:
    asked = _asked(visit)
    report = asked.kind.run(visit.engine, asked.dates)
    name = f"{asked.title.lower().replace(' ', '-')}-{report.last_day}.csv"
    # Without the byte order mark, Excel misreads names that are not ASCII.
    return download(report.write_csv, "text/csv", attachment(name), "utf-8-sig")


def _asked(visit: Visit) -> _Asked:
    kind = visit.choice("view", _KINDS)
    dates: Any = Typed(visit.options).read(kind.dates)
    if kind.is_monthly:
        dates = dates.with_twelve_months(visit.engine)
    return _Asked(kind, visit.option("view") or next(iter(_KINDS)), dates)
