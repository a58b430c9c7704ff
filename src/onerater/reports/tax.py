"""Tax charged, by the buyer's country and the rate, on the day each document was issued."""

from pydantic import Field

from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.currencies.documents import fix_waiting_rates
from onerater.currencies.rates import accounting_currency
from onerater.rating.money import places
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
    accounting_currency: str
    accounting_net: str | None = Field(description="At each document's rate; null if one has none.")
    accounting_tax: str | None


def _in_accounting_currency(amount: str) -> str:
    """Returns SQL that converts an amount of `d`, a document, at the rate that it keeps."""
    return f"""d.sign * CASE %(accounting)s WHEN d.currency THEN {amount}
        WHEN d.quote THEN round({amount} * d.rate, scale(d.converted_tax))
        ELSE round({amount} / d.rate, scale(d.converted_tax)) END"""


def _sum_if_whole(amount: str) -> str:
    return f"CASE WHEN count({amount}) = count(*) THEN round(sum({amount}), %(places)s)::text END"


_STATED_TAX = "sign * CASE currency WHEN %(accounting)s THEN tax ELSE converted_tax END"
# A rate that came while the day was closed counts only once it has been reopened.
_RATE = """
    SELECT quote, rate, tax AS converted_tax FROM invoice_rates r
    WHERE i.currency <> %(accounting)s AND (invoice, accounting_currency) = (i.id, %(accounting)s)
      AND (closing IS NULL OR EXISTS (
          SELECT FROM closings c WHERE c.id >= r.closing AND (c.through >= day) IS NOT TRUE))
    OFFSET 0
"""
# An imported invoice was declared by the system that issued it. What Stripe voids is taken out
# on the day it was voided, so that a month once declared does not change.
_TAX = f"""
    WITH declared AS (
        SELECT id, 1 AS sign, issue_date AS day FROM invoices
        WHERE issue_date BETWEEN %(first)s AND %(last)s
          AND (series IS NOT NULL OR issuer = 'stripe')
        UNION ALL
        SELECT id, -1, day FROM invoices i, LATERAL (
            SELECT greatest(max(effective_date), i.issue_date) AS day FROM ledger_entries
            WHERE kind = 'credit_note' AND (invoice = i.id OR credit_note = i.id)) voided
        WHERE issuer = 'stripe' AND status = 'void' AND voided.day BETWEEN %(first)s AND %(last)s),
    documents AS NOT MATERIALIZED (
        SELECT i.*, sign, r.* FROM declared JOIN invoices i USING (id)
        LEFT JOIN LATERAL ({_RATE}) r ON true)
    SELECT currency, issuer, country, category, percent, documents, net, tax, gross,
           %(accounting)s::text AS accounting_currency, accounting_net, accounting_tax FROM (
    SELECT currency, issuer, country, category, trim_scale(percent)::text AS percent,
           count(*) AS documents, sum(net) AS net, sum(tax) AS tax, sum(net + tax) AS gross,
           {_sum_if_whole("accounting_net")} AS accounting_net,
           {_sum_if_whole("accounting_tax")} AS accounting_tax
    FROM (
        SELECT d.currency, d.issuer, coalesce(c.buyer, d.buyer) ->> 'country' AS country,
               t.category, t.percent, d.sign * coalesce(t.net, d.total - d.tax) AS net,
               d.sign * coalesce(t.tax, d.tax) AS tax,
               {_in_accounting_currency("coalesce(t.net, d.total - d.tax)")} AS accounting_net,
               {_in_accounting_currency("coalesce(t.tax, d.tax)")} AS accounting_tax
        FROM documents d LEFT JOIN invoices c ON c.id = d.credits
        LEFT JOIN invoice_taxes t ON t.invoice = d.id) taxed
    GROUP BY currency, issuer, country, category, taxed.percent
    UNION ALL
    -- From the documents themselves: one may have several rates, and in Stripe on the same amount.
    SELECT currency, NULL, NULL, NULL, NULL, count(*), sum(sign * (total - tax)), sum(sign * tax),
           sum(sign * total), {_sum_if_whole(_in_accounting_currency("(total - tax)"))},
           {_sum_if_whole(_STATED_TAX)}
    FROM documents d GROUP BY currency) report
    ORDER BY currency, country, category, percent::numeric, issuer
"""


def tax_report(engine: Engine, between: Between) -> Report[TaxRow]:
    first, last = between.days(engine)
    with engine.db.connection() as connection:
        accounting = accounting_currency(connection)
        with connection.transaction():
            fix_waiting_rates(connection, accounting)
        parameters = {
            "first": first,
            "last": last,
            "accounting": accounting,
            "places": places(accounting),
        }
        views = fetch_all(connection, TaxRow, _TAX, parameters)
    return Report[TaxRow](
        first_day=first,
        last_day=last,
        rows=[view for view in views if view.issuer],
        totals=[view for view in views if not view.issuer],
    )
