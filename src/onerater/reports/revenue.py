"""Revenue by month and product, as the journal has it."""

from pydantic import Field

from onerater.catalog.days import last_of_month, today
from onerater.core.db.planner import plan_for_a_large_sort
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.currencies.valuing import value_journal
from onerater.reports.booked import RATE_DAY, between_in, first_missing_rate
from onerater.reports.report import Between, MoneyRow, Report


class RevenueRow(MoneyRow):
    month: str | None = Field(description="As in `2026-05`.")
    product: str | None
    amount: str
    accounting_currency: str
    accounting_amount: str | None = Field(description="Null if part of it has no rate.")
    missing_rate: str | None = Field(description="The first rate that it lacks.")


_REVENUE = f"""
    WITH sums AS (
        SELECT currency, month_of(date) AS month, coalesce(product, 'other') AS product,
               sum(CASE credit WHEN 'revenue' THEN amount ELSE -amount END) AS amount,
               sum(CASE credit WHEN 'revenue' THEN accounting_amount ELSE -accounting_amount END)
                   AS worth,
               min(CASE WHEN accounting_amount IS NULL THEN {RATE_DAY} END) AS unvalued_on
        FROM valued_journal(%(accounting)s) j
        WHERE 'revenue' IN (debit, credit) AND date BETWEEN %(first)s AND %(last)s GROUP BY 1, 2, 3)
    SELECT currency, to_char(month, 'YYYY-MM') AS month, product, sum(amount) AS amount,
           %(accounting)s::text AS accounting_currency,
           CASE WHEN min(unvalued_on) IS NULL THEN round(sum(worth), %(places)s)::text END
               AS accounting_amount,
           {first_missing_rate("currency", "unvalued_on")} AS missing_rate
    FROM sums WHERE amount <> 0 OR worth <> 0 OR unvalued_on IS NOT NULL
    GROUP BY currency, ROLLUP ((sums.month, product)) ORDER BY currency, sums.month, product
"""


def revenue_report(engine: Engine, between: Between) -> Report[RevenueRow]:
    """Reports through the month's end by default, since a month's fees are posted on that day."""
    last_day = between.last_day or last_of_month(today(engine))
    first, last = between.model_copy(update={"last_day": last_day}).days(engine)
    with engine.db.connection() as connection:
        accounting = value_journal(connection)
        parameters = between_in(accounting, first, last)
        with connection.transaction():
            plan_for_a_large_sort(connection)
            rows = fetch_all(connection, RevenueRow, _REVENUE, parameters)
    return Report[RevenueRow](
        first_day=first,
        last_day=last,
        rows=[row for row in rows if row.month],
        totals=[row for row in rows if not row.month],
    )
