"""Tax charged, by the buyer's country and the rate, on the day each document was issued."""

from pydantic import Field

from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.currencies.documents import fix_waiting_rates
from onerater.currencies.rates import accounting_currency
from onerater.rating.raters import Rater
from onerater.reports.booked import (
    DECLARED_DOCUMENTS,
    between_in,
    in_accounting_currency,
    sum_if_whole,
)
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


_STATED_TAX = "sign * CASE currency WHEN %(accounting)s THEN tax ELSE converted_tax END"
_TAX = f"""
    WITH {DECLARED_DOCUMENTS}
    SELECT currency, issuer, country, category, percent, documents, net, tax, gross,
           %(accounting)s::text AS accounting_currency, accounting_net, accounting_tax FROM (
    SELECT currency, issuer, country, category, trim_scale(percent)::text AS percent,
           count(*) AS documents, sum(net) AS net, sum(tax) AS tax, sum(net + tax) AS gross,
           {sum_if_whole("accounting_net")} AS accounting_net,
           {sum_if_whole("accounting_tax")} AS accounting_tax
    FROM (
        SELECT d.currency, d.issuer, coalesce(c.buyer, d.buyer) ->> 'country' AS country,
               t.category, t.percent, d.sign * coalesce(t.net, d.total - d.tax) AS net,
               d.sign * coalesce(t.tax, d.tax) AS tax,
               {in_accounting_currency("coalesce(t.net, d.total - d.tax)")} AS accounting_net,
               {in_accounting_currency("coalesce(t.tax, d.tax)")} AS accounting_tax
        FROM documents d LEFT JOIN invoices c ON c.id = d.credits
        LEFT JOIN invoice_taxes t ON t.invoice = d.id) taxed
    GROUP BY currency, issuer, country, category, taxed.percent
    UNION ALL
    -- From the documents themselves: one may have several rates, and in Stripe on the same amount.
    SELECT currency, NULL, NULL, NULL, NULL, count(*), sum(sign * (total - tax)), sum(sign * tax),
           sum(sign * total), {sum_if_whole(in_accounting_currency("(total - tax)"))},
           {sum_if_whole(_STATED_TAX)}
    FROM documents d GROUP BY currency) report
    ORDER BY currency, country, category, percent::numeric, issuer
"""


def tax_report(engine: Engine, between: Between) -> Report[TaxRow]:
    first, last = between.days(engine)
    with engine.db.connection() as connection:
        accounting = accounting_currency(connection)
        with connection.transaction():
            fix_waiting_rates(connection, accounting)
        views = fetch_all(connection, TaxRow, _TAX, between_in(accounting, first, last))
    return Report[TaxRow](
        first_day=first,
        last_day=last,
        rows=[view for view in views if view.issuer],
        totals=[view for view in views if not view.issuer],
    )
