"""The journal as Xero imports manual journals: one for each month, with a line for each account.

Xero takes 300 lines in a file, and only the organisation's own currency.
"""

from calendar import monthrange
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.accounts import Account
from onerater.catalog.books import Xero
from onerater.core.db.rows import fetch_column
from onerater.exports.draft import Draft
from onerater.exports.movements import sum_movements
from onerater.exports.spans import Span
from onerater.rating.money import format_money
from onerater.spreadsheets import write_csv

LINES_MAX = 300
_HEADER = (
    *("*Narration", "*Date", "Description", "*AccountCode", "*TaxRate", "*Amount"),
    *("TrackingName1", "TrackingOption1", "TrackingName2", "TrackingOption2"),
)
_CODE_LENGTH_MAX = 10
# In Xero's default chart: bank, currency revaluation and gains, receivable, payable, tracking.
_REFUSES_JOURNALS = {"090", "091", "497", "498", "499", "610", "800", "877"}
_NO_TAX = {"GB": "No VAT", "AU": "BAS Excluded", "NZ": "No GST"}
# Not the locale's. By name, since 05/04 is another day in the United States.
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


class _Month(NamedTuple):
    first: date
    last: date


def write_xero(draft: Draft) -> None:
    files: list[list[list[str]]] = [[]]
    for span in draft.spans:
        for month in _months(draft, span):
            journal = list(_lines(draft, span, month))
            # The header counts as a line.
            if len(files[-1]) + len(journal) >= LINES_MAX:
                files.append([])
            files[-1] += journal
    for number, lines in enumerate(files, 1):
        part = f"_{number}" if len(files) > 1 else ""
        with draft.new_file(f"xero_{draft.days}{part}.csv") as file:
            write_csv(file, _HEADER, lines)


def _months(draft: Draft, span: Span) -> Iterator[_Month]:
    query = "SELECT DISTINCT month_of(date) FROM valued_journal(%s) WHERE date BETWEEN %s AND %s"
    parameters = [draft.accounting, span.first, span.last]
    for first in sorted(fetch_column(draft.connection, date, query, parameters, prepare=False)):
        last = first.replace(day=monthrange(first.year, first.month)[1])
        yield _Month(max(first, span.first), min(last, span.last))


def _lines(draft: Draft, span: Span, month: _Month) -> Iterator[list[str]]:
    chart, sums = span.chart, defaultdict[tuple[str, Account], Decimal](Decimal)
    for each in sum_movements(draft.connection, draft.accounting, *month):
        sums[chart.account_for(each.debit, each.sale), each.debit] += each.accounting_amount
        sums[chart.account_for(each.credit, each.sale), each.credit] -= each.accounting_amount
    # Tax has its own line, so a rate that computed it would book it twice.
    rate = (chart.settings.xero or Xero()).tax_rate or _NO_TAX.get(chart.home or "", "Tax Exempt")
    day = f"{month.last.day:02} {_MONTHS[month.last.month - 1]} {month.last.year}"
    for (code, name), amount in sorted(sums.items()):
        if amount:
            _check_code(draft, name, code)
            narration, about = f"Billing {month.first} to {month.last}", name.replace("_", " ")
            money = format_money(amount, draft.accounting)
            yield [narration, day, about.capitalize(), code, rate, money, "", "", "", ""]


def _check_code(draft: Draft, name: Account, code: str) -> None:
    key = f"books.accounts.{name}"
    if code in _REFUSES_JOURNALS:
        why = "is a bank or system account in Xero's default chart, which takes no manual journal"
        draft.warn(key, f"{key}: {code} {why}. Add an ordinary account for it.")
    elif len(code) > _CODE_LENGTH_MAX and code != name:
        draft.warn(key, f"{key}: Xero's codes have up to {_CODE_LENGTH_MAX} characters.")
