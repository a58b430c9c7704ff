"""Who owed what at the end of a day, by how long it was overdue."""

import datetime as dt
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from pydantic import BaseModel, Field

from onerater.catalog.days import today
from onerater.core.db.planner import plan_for_a_large_sort
from onerater.core.db.rows import (
    stream_pages,
)
from onerater.core.engine import Engine
from onerater.rating.money import format_money
from onerater.reports.booked import name_on
from onerater.reports.report import AsOf, Report, StreamedReport

_ROWS_PER_FETCH = 5_000


class AgeingRow(BaseModel):
    currency: str
    customer: str | None
    name: str | None
    not_due: str
    days_1_30: str
    days_31_60: str
    days_61_90: str
    over_90: str
    credit: str = Field(description="In the customer's favour, so negative.")
    total: str


class _Balance(NamedTuple):
    """The amounts are text, as most are zero and need not be parsed."""

    currency: str
    customer: str | None
    name: str | None
    not_due: str
    days_1_30: str
    days_31_60: str
    days_61_90: str
    over_90: str
    credit: str
    total: str


# Today's balances with all that came later taken out again, so settled history is never read.
_BALANCES = """
    WITH later AS (
        SELECT invoice, customer, currency, sum(amount) AS amount FROM (
            SELECT id AS invoice, customer, currency, total AS amount FROM booked_invoices
            WHERE booked_on > %(day)s AND kind = 'invoice'
            UNION ALL
            SELECT invoice, customer, currency, amount FROM booked_ledger_entries
            WHERE booked_on > %(day)s
            UNION ALL
            SELECT NULL, customer, currency, balance FROM customer_credits WHERE balance <> 0) moves
        GROUP BY 1, 2, 3),
    balances AS (
        SELECT customer, currency, amount,
               CASE WHEN amount > 0 THEN coalesce(%(day)s - due_date, 0) END AS days
        FROM (
            SELECT customer, currency, amount_due AS amount,
                   coalesce(due_date, issue_date) AS due_date
            FROM invoices i
            WHERE amount_due <> 0 AND NOT EXISTS (SELECT FROM later WHERE invoice = i.id)
            UNION ALL
            SELECT l.customer, l.currency, coalesce(i.amount_due, 0) - l.amount,
                   coalesce(i.due_date, i.issue_date)
            FROM later l LEFT JOIN invoices i ON i.id = l.invoice) owed
        WHERE amount <> 0)
"""
_BUCKETS = """
    coalesce(sum(amount) FILTER (WHERE days <= 0), 0) AS not_due,
    coalesce(sum(amount) FILTER (WHERE days BETWEEN 1 AND 30), 0) AS days_1_30,
    coalesce(sum(amount) FILTER (WHERE days BETWEEN 31 AND 60), 0) AS days_31_60,
    coalesce(sum(amount) FILTER (WHERE days BETWEEN 61 AND 90), 0) AS days_61_90,
    coalesce(sum(amount) FILTER (WHERE days > 90), 0) AS over_90,
    coalesce(sum(amount) FILTER (WHERE days IS NULL), 0) AS credit,
    sum(amount) AS total
"""


def ageing(engine: Engine, when: AsOf, *, rows_max: int | None = None) -> Report[AgeingRow]:
    """Reports the largest debts first. `rows_max` cuts the rows short, never the totals."""
    return stream_ageing(engine, when, rows_max=rows_max).collect()


def stream_ageing(
    engine: Engine, when: AsOf, *, rows_max: int | None = None
) -> StreamedReport[AgeingRow]:
    day = when.as_of or today(engine)
    totals: list[AgeingRow] = []

    def customers() -> Iterator[AgeingRow]:
        for row in _rows(engine, _query(when.totals_only, bool(rows_max)), day, rows_max):
            if row.customer is None:
                totals.append(row)
            else:
                yield row

    return StreamedReport(AgeingRow, day, customers(), totals)


def _query(totals_only: bool, is_cut_short: bool) -> str:
    totals = f"SELECT currency, NULL AS customer, NULL AS name, {_BUCKETS} FROM balances GROUP BY 1"
    largest = """
        JOIN (SELECT customer, currency FROM balances GROUP BY 1, 2
              ORDER BY sum(amount) DESC, customer LIMIT %(limit)s) largest
        USING (customer, currency)
    """
    customers = f"""
        UNION ALL
        SELECT currency, customer, {name_on("balances.customer", "%(day)s")}, {_BUCKETS}
        FROM balances {largest if is_cut_short else ""} GROUP BY 1, 2
    """
    return f"""
        {_BALANCES}
        SELECT currency, customer, name, not_due::text, days_1_30::text, days_31_60::text,
               days_61_90::text, over_90::text, credit::text, total::text
        FROM ({totals} {"" if totals_only else customers}) b
        ORDER BY b.currency, b.total DESC, b.customer
    """


def _rows(engine: Engine, query: str, day: dt.date, limit: int | None) -> Iterator[AgeingRow]:
    fields = list(AgeingRow.model_fields)
    parameters = {"day": day, "limit": limit}
    with engine.db.transaction() as connection:
        plan_for_a_large_sort(connection)
        pages = stream_pages(connection, _Balance, query, parameters, size=_ROWS_PER_FETCH)
        # Closed here, as a reader that stops early must give up the cursor before the connection.
        with closing(pages):
            for currency, customer, name, *amounts in chain.from_iterable(pages):
                cells = [currency, customer, name, *[_money(each, currency) for each in amounts]]
                yield AgeingRow.model_validate(dict(zip(fields, cells, strict=True)))


# Most cells of a row are zero, and the others mostly equal its total.
@lru_cache(maxsize=64)
def _money(amount: str, currency: str) -> str:
    return format_money(Decimal(amount), currency)
