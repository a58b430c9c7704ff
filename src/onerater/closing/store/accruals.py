"""`accruals`, with their parts and cancellations."""

import datetime as dt
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column

# An entry is dated later than its own day only on the day after a closing.
_ACCRUE = """
    WITH parts AS (
        SELECT currency, customer, subscription, basis, product, tax_category, tax_percent, country,
               sum(amount) AS amount
        FROM (SELECT currency, customer, subscription, basis,
                     product_of(type, item, plan, meter) AS product, tax_category, tax_percent,
                     country,
                     earned_before(%(day)s::date + 1, amount, first_day, last_day) AS amount
              FROM accrual_drafts WHERE day = %(day)s OR (day IS NULL AND first_day <= %(day)s)
              UNION ALL
              SELECT currency, customer, (SELECT subscription FROM invoices WHERE id = invoice),
                     'posted_later', product, tax_category, tax_percent, country, -amount
              FROM journal_postings WHERE account = 'revenue' AND belongs_to <= %(day)s
                AND date = ANY(ARRAY(SELECT through + 1 FROM closings WHERE through >= %(day)s))
             ) earned
        GROUP BY 3, 5, 1, 2, 4, 6, 7, 8 HAVING sum(amount) <> 0),
    added AS (
        INSERT INTO accruals (day, currency)
        SELECT %(day)s, currency FROM parts GROUP BY currency ORDER BY currency RETURNING *),
    stored AS (
        INSERT INTO accrual_parts
        SELECT added.id, customer, subscription, basis, product, tax_category, tax_percent, country,
               amount
        FROM parts JOIN added USING (currency))
    SELECT id FROM added
"""
_CANCEL = """
    INSERT INTO cancelled_accruals SELECT id FROM standing_accruals WHERE day >= %s
    RETURNING accrual
"""
_TOTALS = """
    SELECT day, currency, product, -sum(amount) AS amount
    FROM standing_accruals a JOIN journal_postings j USING (currency)
    WHERE (j.source, j.belongs_to, j.kind, j.account) = (a.id, a.day, 'accrual', 'revenue')
      AND j.date = a.day AND day BETWEEN %s AND %s
    GROUP BY 1, 2, 3 HAVING sum(amount) <> 0 ORDER BY 1, 2, 3
"""


class Accrued(NamedTuple):
    day: dt.date
    currency: str
    product: str | None
    amount: Decimal


def accrue_drafts(connection: Connection, day: dt.date) -> None:
    """Stores and posts what `accrual_drafts` has earned by that day, and reverses it on the next.

    It adds the revenue of that day or before that the journal has on a later one.
    """
    ids = fetch_column(connection, int, _ACCRUE, {"day": day}, prepare=False)
    connection.execute("SELECT post_accruals(%s, 'accrual', 'accrual_reversed', 1)", [ids])


def cancel_accruals(connection: Connection, first_day: dt.date) -> None:
    """Takes back those of that day and later, and their reversals, each on its own day."""
    ids = fetch_column(connection, int, _CANCEL, [first_day])
    query = "SELECT post_accruals(%s, 'accrual_cancelled', 'accrual_cancelled', -1)"
    connection.execute(query, [ids])


def accrued_between(connection: Connection, first: dt.date, last: dt.date) -> list[Accrued]:
    """Returns what stands accrued on each of those days, by product."""
    return fetch_all(connection, Accrued, _TOTALS, [first, last])
