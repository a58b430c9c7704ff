"""What the reports' charts show. Their figures are all in the table below them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from itertools import groupby, islice
from typing import NamedTuple

from onerater.catalog.days import last_of_month
from onerater.console.charts import Stacks, stacks
from onerater.console.formats import product, words
from onerater.reports.deferred_revenue import DeferredRow
from onerater.reports.mrr.movement import MrrRow
from onerater.reports.report import Report, month_ends
from onerater.reports.revenue import RevenueRow

# The style sheet has a colour for each, and one for the rest.
_PRODUCTS_MAX = 5
_MOVES = ("new", "expansion", "reactivation", "contraction", "churn")
SCHEDULE = {
    "earned": "Already",
    "in_1_month": "In 1 month",
    "in_2_to_3_months": "2–3 months",
    "in_4_to_12_months": "4–12 months",
    "later": "Later",
}


class Chart(NamedTuple):
    title: str
    currency: str
    labels: Sequence[str]
    series: Sequence[str]
    plot: Stacks


class Grid(NamedTuple):
    """Revenue in one currency. Each row has an amount for each month."""

    currency: str
    months: Sequence[str]
    # The largest first.
    products: dict[str, list[Decimal]]

    @property
    def totals(self) -> list[Decimal]:
        return _by_month(self.products.values())


def revenue_grids(report: Report[RevenueRow]) -> list[Grid]:
    """Sums all currencies in the accounting currency, or each by itself if a rate is missing."""
    if any(row.accounting_amount is None for row in report.rows):
        amounts = [(row.currency, row, row.amount) for row in report.rows]
    else:
        amounts = [
            (row.accounting_currency, row, row.accounting_amount or "0") for row in report.rows
        ]
    months, grids = _months(row.month for row in report.rows), []
    for currency, own in groupby(amounts, lambda each: each[0]):
        sums = defaultdict[str, dict[str | None, Decimal]](lambda: defaultdict(Decimal))
        for _, row, amount in own:
            sums[product(row.product or "")][row.month] += Decimal(amount)
        names = sorted(sums, key=lambda name: -abs(sum(sums[name].values(), Decimal(0))))
        products = {name: [sums[name][month] for month in months] for name in names}
        grids.append(Grid(currency, [*months.values()], products))
    return grids


def revenue_charts(report: Report[RevenueRow]) -> list[Chart]:
    charts = []
    for currency, months, products in revenue_grids(report):
        series = dict(islice(products.items(), _PRODUCTS_MAX))
        if rest := list(products.values())[_PRODUCTS_MAX:]:
            series["All others"] = _by_month(rest)
        plot = stacks(list(zip(*series.values(), strict=True)))
        charts.append(Chart(f"Revenue by month, in {currency}", currency, months, [*series], plot))
    return charts


def deferred_charts(report: Report[DeferredRow]) -> list[Chart]:
    return [
        Chart(
            f"When deferred fees are earned, in {total.currency}",
            total.currency,
            [*SCHEDULE.values()],
            ["Deferred revenue"],
            stacks([[Decimal(getattr(total, name))] for name in SCHEDULE]),
        )
        for total in report.totals
        if total.account == "deferred_revenue" and Decimal(total.closing)
    ]


def mrr_charts(report: Report[MrrRow]) -> list[Chart]:
    months, charts = _months(row.month for row in report.rows), []
    for currency, own in groupby(report.rows, lambda row: row.currency):
        rows = {row.month: dict(row) for row in own}
        for title, names in (("MRR at each month's end", ["closing"]), ("Movement", _MOVES)):
            columns = [[Decimal(rows.get(m, {}).get(name, 0)) for name in names] for m in months]
            labels, series = [*months.values()], [*map(words, names)]
            charts.append(
                Chart(f"{title}, in {currency}", currency, labels, series, stacks(columns))
            )
    return charts


def _by_month(rows: Iterable[Sequence[Decimal]]) -> list[Decimal]:
    return [sum(month, Decimal(0)) for month in zip(*rows, strict=True)]


def _months(months: Iterable[str | None]) -> dict[str, str]:
    """Labels each month from the first of these through the last."""
    firsts = [date.fromisoformat(f"{month}-01") for month in months]
    ends = month_ends(min(firsts), last_of_month(max(firsts))) if firsts else []
    return {f"{end:%Y-%m}": f"{end:%b %Y}" for end in ends}
