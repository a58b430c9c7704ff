"""Who owed what at the end of a day, by how long it was overdue."""

import datetime as dt
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache

from psycopg.rows import tuple_row
from psycopg.types.string import TextLoader
from pydantic import BaseModel, Field

from onerater.catalog.days import today
from onerater.core.engine import Engine
from onerater.rating.money import format_money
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


# Today's balances with all that came later taken out again, so settled history is never read.
_BALANCES = """
    WITH later AS (
        SELECT invoice, customer, currency, sum(amount) AS amount FROM (
            SELECT id AS invoice, customer, currency, total AS amount FROM invoices
            WHERE issue_date > %(day)s AND kind = 'invoice'
            UNION ALL
            SELECT invoice, customer, currency, amount FROM ledger_entries
            WHERE effective_date > %(day)s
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
    """The largest debts first. `rows_max` cuts the rows short, never the totals."""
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
        SELECT currency, customer, (SELECT name FROM customers WHERE id = customer), {_BUCKETS}
        FROM balances {largest if is_cut_short else ""} GROUP BY 1, 2
        ORDER BY currency, total DESC, customer
    """
    return f"{_BALANCES} {totals} {'ORDER BY 1' if totals_only else customers}"


def _rows(engine: Engine, query: str, day: dt.date, limit: int | None) -> Iterator[AgeingRow]:
    fields = list(AgeingRow.model_fields)
    with (
        engine.db.transaction() as connection,
        connection.cursor("ageing", row_factory=tuple_row) as cursor,
    ):
        connection.execute("SET LOCAL work_mem = '64MB'; SET LOCAL cursor_tuple_fraction = 1")
        cursor.adapters.register_loader("numeric", TextLoader)
        cursor.itersize = _ROWS_PER_FETCH
        cursor.execute(query, {"day": day, "limit": limit})
        for currency, customer, name, *amounts in cursor:
            cells = [currency, customer, name, *[_money(amount, currency) for amount in amounts]]
            yield AgeingRow.model_validate(dict(zip(fields, cells, strict=True)))


# Most cells of a row are zero, and the others mostly equal its total.
@lru_cache(maxsize=64)
def _money(amount: str, currency: str) -> str:
    return format_money(Decimal(amount), currency)
