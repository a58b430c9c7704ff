"""Each account's balance before some days, what moved in them, and its balance after."""

from collections import defaultdict
from datetime import date, timedelta
from decimal import Decimal
from typing import get_args

from pydantic import BaseModel, Field

from onerater.catalog.accounts import Account
from onerater.core.engine import Engine
from onerater.currencies.rates import accounting_currency
from onerater.exports.entries import last_settled_day, valued_snapshot
from onerater.exports.missing import missing_account_warnings, missing_rate_warnings
from onerater.exports.movements import sum_movements
from onerater.exports.spans import load_spans
from onerater.rating.money import format_money
from onerater.reports.report import Between

_Sums = dict[str, Decimal]
_ORDER = {name: position for position, name in enumerate(get_args(Account))}


class Balances(BaseModel):
    """A balance is debits less credits."""

    opening: str
    debit: str
    credit: str
    closing: str


class AccountBalances(Balances):
    account: str = Field(description="In the chart of accounts that holds on the last day.")
    default_account: Account


class TrialBalance(BaseModel):
    first_day: date
    last_day: date
    currency: str = Field(description="The accounting currency.")
    rows: list[AccountBalances]
    total: Balances
    warnings: list[str]


def trial_balance(engine: Engine, between: Between) -> TrialBalance:
    first, last = between.days(engine)
    with valued_snapshot(engine, last, last_settled_day(engine, last)) as connection:
        currency, [span] = accounting_currency(connection), load_spans(connection, last, last)
        before = sum_movements(connection, currency, date.min, first - timedelta(days=1))
        within = sum_movements(connection, currency, first, last)
        warnings = missing_rate_warnings(connection, currency, first, last)
    sums = defaultdict[tuple[Account, str], _Sums](lambda: defaultdict(Decimal))
    for movements, is_within in ((before, False), (within, True)):
        for each in movements:
            for name, side, sign in ((each.debit, "debit", 1), (each.credit, "credit", -1)):
                account = sums[name, span.chart.account_for(name, each.sale)]
                account["closing"] += sign * each.accounting_amount
                if is_within:
                    account[side] += each.accounting_amount
                else:
                    account["opening"] += sign * each.accounting_amount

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
        warnings=[*warnings, *missing_account_warnings([span])],
    )
