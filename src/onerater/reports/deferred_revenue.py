"""What was invoiced and is not earned yet: fees by product, and prepaid credit apart."""

from typing import Literal

from pydantic import Field

from onerater.core.db.planner import plan_for_a_large_sort
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.currencies.valuing import value_journal
from onerater.reports.booked import RATE_DAY, between_in, first_missing_rate
from onerater.reports.report import Between, MoneyRow, Report


class DeferredRow(MoneyRow):
    account: Literal["deferred_revenue", "prepaid_credit"]
    product: str | None
    opening: str
    added: str = Field(description="By invoices, less credit notes and voidings.")
    released: str
    closing: str = Field(description="The account's balance in the journal.")
    earned: str = Field(description="Of `closing`, by the last day. The month's end releases it.")
    in_1_month: str = Field(description="To be earned by the end of the next day's month.")
    in_2_to_3_months: str
    in_4_to_12_months: str
    later: str
    accounting_currency: str
    accounting_closing: str | None = Field(description="Null if part of it has no rate.")
    missing_rate: str | None = Field(description="The first rate that it lacks.")


_DOCUMENTS = "('invoice', 'credit_note', 'void')"
# A rate that came after its day was closed is made up for by additions, from their day on.
_MOVES = f"""
    SELECT currency, account, coalesce(product, 'other') AS product,
           sum(sign * amount) FILTER (WHERE date < %(first)s) AS opening,
           sum(sign * amount) FILTER (WHERE date >= %(first)s AND kind IN {_DOCUMENTS}) AS added,
           -sum(sign * amount) FILTER (WHERE date >= %(first)s AND kind NOT IN {_DOCUMENTS})
               AS released,
           sum(sign * amount) AS closing, sum(sign * accounting_amount) AS worth,
           min(CASE WHEN accounting_amount IS NULL AND NOT EXISTS (
               SELECT FROM journal_additions a
               WHERE (valued_entry, accounting_currency) = (j.entry, %(accounting)s)
                 AND a.date <= %(last)s OFFSET 0) THEN {RATE_DAY} END) AS unvalued_on
    FROM (SELECT *, credit AS account, 1 AS sign FROM valued_journal(%(accounting)s)
          UNION ALL
          SELECT *, debit, -1 FROM valued_journal(%(accounting)s)) j
    WHERE account IN ('deferred_revenue', 'prepaid_credit') AND date <= %(last)s GROUP BY 1, 2, 3
"""
# A document posts its releases ahead. Only those of documents posted by the last day count.
_SCHEDULE = f"""
    SELECT currency, 'deferred_revenue' AS account, product, sum(earned) AS earned,
           sum(amount - earned) FILTER (WHERE month <= next) AS in_1,
           sum(amount) FILTER (WHERE month > next AND month < next + interval '3 months') AS in_3,
           sum(amount) FILTER (WHERE month >= next + interval '3 months'
                                 AND month < next + interval '12 months') AS in_12,
           sum(amount) FILTER (WHERE month >= next + interval '12 months') AS later
    FROM (
        SELECT currency, coalesce(product, 'other') AS product, month_of(belongs_to) AS month,
               month_of(%(last)s + 1) AS next, signed.amount,
               earned_before(%(last)s + 1, signed.amount,
                             greatest(first_day, month_of(belongs_to)), belongs_to) AS earned
        FROM journal r,
        LATERAL (SELECT CASE credit WHEN 'revenue' THEN amount ELSE -amount END) signed (amount)
        WHERE date > %(last)s AND kind IN ('revenue', 'revenue_voided')
          AND 'deferred_revenue' IN (debit, credit) AND EXISTS (
              SELECT FROM journal d
              WHERE d.source = r.source AND d.position = 1 AND d.date <= %(last)s
                AND d.kind IN {_DOCUMENTS} AND (d.kind = 'void') = (r.kind = 'revenue_voided'))
    ) releases GROUP BY 1, 2, 3
"""
_SUMS = {
    **{name: name for name in ("opening", "added", "released", "closing", "earned")},
    "in_1_month": "in_1",
    "in_2_to_3_months": "in_3",
    "in_4_to_12_months": "in_12",
    "later": "later",
}
_DEFERRED = f"""
    SELECT currency, account, product,
           {", ".join(f"coalesce(sum({part}), 0) AS {name}" for name, part in _SUMS.items())},
           %(accounting)s::text AS accounting_currency,
           CASE WHEN min(unvalued_on) IS NULL THEN round(sum(worth), %(places)s)::text END
               AS accounting_closing,
           {first_missing_rate("currency", "unvalued_on")} AS missing_rate
    FROM ({_MOVES}) moves LEFT JOIN ({_SCHEDULE}) schedule USING (currency, account, product)
    WHERE opening <> 0 OR added <> 0 OR released <> 0 OR worth <> 0
    GROUP BY currency, account, ROLLUP (product) ORDER BY currency, account, product
"""


def deferred_revenue(engine: Engine, between: Between) -> Report[DeferredRow]:
    """Reports with a total for each currency and account."""
    first, last = between.days(engine)
    with engine.db.connection() as connection:
        parameters = between_in(value_journal(connection), first, last)
        with connection.transaction():
            plan_for_a_large_sort(connection)
            rows = fetch_all(connection, DeferredRow, _DEFERRED, parameters)
    return Report[DeferredRow](
        first_day=first,
        last_day=last,
        rows=[row for row in rows if row.product],
        totals=[row for row in rows if not row.product],
    )
