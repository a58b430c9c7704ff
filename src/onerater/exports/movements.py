"""What moved on each account, summed as finely as a chart of accounts tells rows apart."""

from datetime import date
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.accounts import Account
from onerater.catalog.seller import TaxCategory
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.exports.charts import Sale


class Movement(NamedTuple):
    product: str | None
    tax_category: TaxCategory | None
    tax_percent: str | None
    country: str | None
    debit: Account
    credit: Account
    currency: str
    amount: Decimal
    # Of the rows that have one.
    accounting_amount: Decimal

    @property
    def sale(self) -> Sale:
        return self[:4]


def sum_movements(
    connection: Connection, accounting: str, first: date, last: date
) -> list[Movement]:
    query = """
        SELECT product, tax_category, trim_scale(tax_percent)::text AS tax_percent, country, debit,
               credit, currency, sum(amount) AS amount,
               coalesce(sum(accounting_amount), 0) AS accounting_amount
        FROM valued_journal(%s) j WHERE date BETWEEN %s AND %s
        GROUP BY product, tax_category, j.tax_percent, country, debit, credit, currency
    """
    return fetch_all(connection, Movement, query, [accounting, first, last], prepare=False)
