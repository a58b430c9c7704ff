"""Each account's balance before some days, what moved in them, and its balance after."""

from collections import defaultdict
from datetime import date, timedelta
from decimal import Decimal
from typing import get_args

from pydantic import BaseModel, Field

from onerater.catalog.accounts import Account
from onerater.core.engine import Engine
from onerater.currencies.rates import accounting_currency
from onerater.exports.charts import Chart
from onerater.exports.entries import last_settled_day, valued_snapshot
from onerater.exports.missing import missing_account_warnings, missing_rate_warnings
from onerater.exports.movements import Movement, sum_movements
from onerater.exports.spans import ChartedDays, Span, load_spans
from onerater.rating.money import format_money

_Sums = dict[str, Decimal]
_ORDER = {name: position for position, name in enumerate(get_args(Account))}


class Balances(BaseModel):
    """A balance is debits less credits."""

    opening: str
    debit: str
    credit: str
    closing: str


class AccountBalances(Balances):
    account: str = Field(description="As in the exports: a closed day has its closing's chart.")
    default_account: Account


class TrialBalance(BaseModel):
    first_day: date
    last_day: date
    currency: str = Field(description="The accounting currency.")
    rows: list[AccountBalances]
    total: Balances
    warnings: list[str]


def trial_balance(engine: Engine, query: ChartedDays) -> TrialBalance:
    first, last = query.days(engine)
    sums = defaultdict[tuple[Account, str], _Sums](lambda: defaultdict(Decimal))
    with valued_snapshot(engine, last, last_settled_day(engine, last)) as connection:
        currency = accounting_currency(connection)
        spans = _joined(load_spans(connection, date.min, last, latest_chart=query.latest_chart))
        for span in spans:
            before = span.first, min(span.last, first - timedelta(days=1))
            within = max(span.first, first), span.last
            for days, is_within in ((before, False), (within, True)):
                for each in sum_movements(connection, currency, *days):
                    _add(sums, each, span.chart, is_within)
        warnings = missing_rate_warnings(connection, currency, first, last)

    def formatted(*accounts: _Sums) -> dict[str, str]:
        return {
            column: format_money(sum((each[column] for each in accounts), Decimal(0)), currency)
            for column in Balances.model_fields
        }

    return TrialBalance(
        first_day=first,
        last_day=last,
        currency=currency,
        rows=[
            AccountBalances(account=code, default_account=name, **formatted(sums[name, code]))
            for name, code in sorted(sums, key=lambda key: (_ORDER[key[0]], key[1]))
            if any(sums[name, code].values())
        ],
        total=Balances(**formatted(*sums.values())),
        warnings=[*warnings, *missing_account_warnings(spans[-1:])],
    )


def _joined(spans: list[Span]) -> list[Span]:
    """Joins those of one chart. Days that were closed without any take the next one."""
    joined = spans[-1:]
    for span in reversed(spans[:-1]):
        chart, later = span.chart, joined[0].chart
        is_alike = (chart.settings, chart.home) == (later.settings, later.home)
        if is_alike or not (chart.preset or chart.settings.accounts):
            joined[0] = joined[0]._replace(first=span.first)
        else:
            joined.insert(0, span)
    return joined


def _add(
    sums: dict[tuple[Account, str], _Sums], moved: Movement, chart: Chart, is_within: bool
) -> None:
    for name, side, sign in ((moved.debit, "debit", 1), (moved.credit, "credit", -1)):
        account = sums[name, chart.account_for(name, moved.sale)]
        account["closing"] += sign * moved.accounting_amount
        if is_within:
            account[side] += moved.accounting_amount
        else:
            account["opening"] += sign * moved.accounting_amount
