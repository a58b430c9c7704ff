"""Tax charged, by the buyer's country and the rate, on the day each document was issued."""

from pydantic import Field

from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.rating.raters import Rater
from onerater.reports.report import Between, MoneyRow, Report


class TaxRow(MoneyRow):
    issuer: Rater | None
    country: str | None
    category: str | None
    percent: str | None = Field(description="Null where Stripe's rate is not known.")
    documents: int
    net: str
    tax: str
    gross: str


# An imported invoice was declared by the system that issued it. What Stripe voids is taken out
# on the day it was voided, so that a month once declared does not change.
_TAX = """
    WITH documents AS (
        SELECT id, 1 AS sign FROM invoices
        WHERE issue_date BETWEEN %(first)s AND %(last)s
          AND (series IS NOT NULL OR issuer = 'stripe')
        UNION ALL
        SELECT id, -1 FROM invoices i, LATERAL (
            SELECT greatest(max(effective_date), i.issue_date) AS day FROM ledger_entries
            WHERE kind = 'credit_note' AND (invoice = i.id OR credit_note = i.id)) voided
        WHERE issuer = 'stripe' AND status = 'void' AND voided.day BETWEEN %(first)s AND %(last)s)
    SELECT currency, issuer, country, category, percent, documents, net, tax, gross FROM (
    SELECT currency, issuer, country, category, trim_scale(percent)::text AS percent,
           count(*) AS documents, sum(net) AS net, sum(tax) AS tax, sum(net + tax) AS gross
    FROM (
        SELECT i.currency, i.issuer, coalesce(c.buyer, i.buyer) ->> 'country' AS country,
               t.category, t.percent, d.sign * coalesce(t.net, i.total - i.tax) AS net,
               d.sign * coalesce(t.tax, i.tax) AS tax
        FROM documents d JOIN invoices i USING (id) LEFT JOIN invoices c ON c.id = i.credits
        LEFT JOIN invoice_taxes t ON t.invoice = i.id) taxed
    GROUP BY currency, issuer, country, category, taxed.percent
    UNION ALL
    -- From the documents themselves: one may have several rates, and in Stripe on the same amount.
    SELECT currency, NULL, NULL, NULL, NULL, count(*), sum(sign * (total - tax)), sum(sign * tax),
           sum(sign * total)
    FROM documents JOIN invoices USING (id) GROUP BY currency) report
    ORDER BY currency, country, category, percent::numeric, issuer
"""


def tax_report(engine: Engine, between: Between) -> Report[TaxRow]:
    first, last = between.days(engine)
    with engine.db.connection() as connection:
        views = fetch_all(connection, TaxRow, _TAX, {"first": first, "last": last})
    return Report[TaxRow](
        first_day=first,
        last_day=last,
        rows=[view for view in views if view.issuer],
        totals=[view for view in views if not view.issuer],
    )
