"""Who owed what at the end of a day, by how long it was overdue."""

from pydantic import BaseModel, Field

from onerater.engine import Engine
from onerater.reports.report import AsOf, Report, end_of, with_money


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
            WHERE issued_at >= %(end)s AND kind = 'invoice'
            UNION ALL
            SELECT invoice, customer, currency, amount FROM ledger_entries
            WHERE effective_at >= %(end)s
            UNION ALL
            SELECT NULL, customer, currency, balance FROM customer_credits WHERE balance <> 0) moves
        GROUP BY 1, 2, 3),
    balances AS (
        SELECT customer, currency, amount,
               CASE WHEN amount > 0 THEN coalesce(%(day)s - due_date, 0) END AS days
        FROM (
            SELECT customer, currency, amount_due AS amount,
                   coalesce(due_date, issued_at::date) AS due_date
            FROM invoices i
            WHERE amount_due <> 0 AND NOT EXISTS (SELECT FROM later WHERE invoice = i.id)
            UNION ALL
            SELECT l.customer, l.currency, coalesce(i.amount_due, 0) - l.amount,
                   coalesce(i.due_date, i.issued_at::date)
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
    day = when.as_of or engine.now().date()
    totals = f"SELECT currency, NULL AS customer, NULL AS name, {_BUCKETS} FROM balances GROUP BY 1"
    largest = """
        JOIN (SELECT customer, currency FROM balances GROUP BY 1, 2
              ORDER BY sum(amount) DESC, customer LIMIT %(limit)s) largest
        USING (customer, currency)
    """
    customers = f"""
        UNION ALL
        SELECT currency, customer, (SELECT name FROM customers WHERE id = customer), {_BUCKETS}
        FROM balances {largest if rows_max else ""} GROUP BY 1, 2
        ORDER BY currency, total DESC, customer
    """
    with engine.db.transaction() as connection:
        connection.execute("SET LOCAL work_mem = '64MB'")
        rows = connection.execute(
            f"{_BALANCES} {totals} {'ORDER BY 1' if when.totals_only else customers}",
            {"day": day, "end": end_of(day), "limit": rows_max},
            prepare=False,
        )
        views = [with_money(AgeingRow, row._asdict()) for row in rows]
    return Report[AgeingRow](
        last_day=day,
        rows=[view for view in views if view.customer is not None],
        totals=[view for view in views if view.customer is None],
    )
