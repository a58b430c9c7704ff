"""The rates and accounts that some days lack, as sentences."""

from datetime import date
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.currencies.rates import accounting_currency
from onerater.exports.movements import sum_movements
from onerater.exports.spans import Span, load_spans


class _Unvalued(NamedTuple):
    currency: str
    first: date
    last: date
    is_closed: bool


_REMEDIES = {
    False: "Import or enter the exchange rates of those days.",
    True: "Those days were closed without a rate, so its value goes on the first open day. "
    "To have it here, supply the rate and reopen them.",
}


def missing_rate_warnings(
    connection: Connection, accounting: str, first: date, last: date
) -> list[str]:
    """Names the currencies of the entries on these days that have no value."""
    query = """
        SELECT currency, min(date) AS first, max(date) AS last,
               coalesce(date <= closed_through(), false) AS is_closed
        FROM valued_journal(%(accounting)s)
        WHERE date BETWEEN %(first)s AND %(last)s AND currency <> %(accounting)s
          AND accounting_amount IS NULL GROUP BY 1, 4 ORDER BY 1, 2
    """
    parameters = {"accounting": accounting, "first": first, "last": last}
    return [
        f"Entries in {each.currency} from {each.first} to {each.last} have no amount in "
        f"{accounting}. {_REMEDIES[each.is_closed]}"
        for each in fetch_all(connection, _Unvalued, query, parameters, prepare=False)
    ]


def missing_account_warnings(spans: list[Span]) -> list[str]:
    return [
        f"The chart has no account for {name}, or not for all of it: add books.accounts.{name}."
        for name in sorted({name for span in spans for name in span.chart.missing})
    ]


def find_missing_accounts(connection: Connection, first: date, last: date) -> list[str]:
    """Names the accounts of these days that today's catalog lacks, if it maps any at all."""
    [span] = load_spans(connection, first, last, latest_chart=True)
    if span.chart.settings.accounts and not span.chart.preset:
        for each in sum_movements(connection, accounting_currency(connection), first, last):
            span.chart.rule_for(each.debit, each.sale)
            span.chart.rule_for(each.credit, each.sale)
    return missing_account_warnings([span])
