"""The reports that close a month, on the page and as CSV."""

from collections.abc import Callable
from typing import Any, NamedTuple

from starlette.responses import Response

from onerater.console.fields import Typed
from onerater.console.figures import current_figures
from onerater.console.frame import Visit, attachment, page
from onerater.core.engine import Engine
from onerater.reports.ageing import AgeingRow, ageing, stream_ageing
from onerater.reports.report import AsOf, Between, Report, StreamedReport
from onerater.reports.roll_forward import RollForwardRow, roll_forward
from onerater.reports.tax import TaxRow, tax_report
from onerater.reports.unbilled import UnbilledRow, stream_unbilled_usage
from onerater.web.downloads import download

_ROWS_SHOWN = 100


class _Kind(NamedTuple):
    about: str
    dates: type[AsOf] | type[Between]
    model: Any
    run: Callable[[Engine, Any], StreamedReport[Any]]
    # Headings by field; those of money come last.
    columns: dict[str, str]
    money: dict[str, str]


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
        return self.kind.run(engine, self.dates).collect(_ROWS_SHOWN + 1)


@page("/reports", "reports")
def reports(visit: Visit) -> Response:
    asked = _asked(visit)
    return visit.show(
        "reports",
        views=_KINDS,
        kind=asked.kind,
        has_span=asked.kind.dates is Between,
        rows_shown=_ROWS_SHOWN,
        stored=current_figures(visit.engine, asked.name, asked.kind.model, asked.first_rows),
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
    return _Asked(kind, visit.option("view") or next(iter(_KINDS)), dates)
