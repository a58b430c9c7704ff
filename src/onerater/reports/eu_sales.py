"""The EU sales list: services that a business in another member state pays the VAT on.

It is the recapitulative statement of Articles 262 to 264 of Directive 2006/112/EC.
"""

from collections.abc import Iterator
from contextlib import closing
from datetime import date
from itertools import chain
from typing import Literal

from pydantic import BaseModel, Field

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.bulk import text_array
from onerater.core.db.planner import plan_for_a_large_sort
from onerater.core.db.rows import stream_pages
from onerater.core.engine import Engine
from onerater.currencies.documents import fix_waiting_rates
from onerater.currencies.rates import accounting_currency
from onerater.rating.countries import EU, places_under_vat_of
from onerater.reports.booked import (
    DECLARED_DOCUMENTS,
    between_in,
    first_missing_rate,
    in_accounting_currency,
    sum_if_whole,
)
from onerater.reports.report import Between, StreamedReport

_PERIOD_FORMATS = {"month": "YYYY-MM", "quarter": 'YYYY-"Q"Q'}


class EuSalesPeriods(Between):
    per: Literal["month", "quarter"] = "month"


class EuSalesRow(BaseModel):
    currency: str = Field(description="The accounting currency.")
    period: str | None = Field(description="As in `2026-05` or `2026-Q2`.")
    country: str | None
    vat_id: str | None = Field(description="Null where Stripe reversed the charge without one.")
    customer: str | None = Field(description="The first, if several share the VAT ID.")
    name: str | None
    documents: int
    invoiced: str | None = Field(description="Net. The amounts are null if a rate is missing.")
    adjusted: str | None = Field(description="By credit notes and voidings, so mostly negative.")
    amount: str | None
    missing_rate: str | None = Field(description="The first rate that it lacks.")


# A credit note goes by its invoice's parties. Stripe's documents name no version of the catalog,
# so they take the one in force when they were issued.
_EU_SALES = f"""
    WITH {DECLARED_DOCUMENTS},
    member_states AS (
        SELECT * FROM unnest(%(places_in_eu)s::text[], %(states)s::text[]) AS m (place, state)),
    sellers AS (
        SELECT * FROM unnest(%(versions)s::integer[], %(seller_countries)s::text[])
            AS s (version, place)),
    supplies AS MATERIALIZED (
        SELECT to_char(d.day, %(period)s) AS period, buyers.state AS country, o.vat_id, d.customer,
               o.name, d.id, d.currency, o.issue_date,
               d.kind = 'invoice' AND d.sign = 1 AS is_invoice,
               {in_accounting_currency("t.net")} AS amount
        FROM documents d
        JOIN invoice_taxes t ON t.invoice = d.id AND t.category = 'reverse_charge'
        JOIN LATERAL (
            SELECT upper(regexp_replace(buyer ->> 'vat_id', '[ .-]', '', 'g')) AS vat_id,
                   buyer ->> 'country' AS country, buyer ->> 'name' AS name, issue_date,
                   coalesce(catalog_version, (
                       SELECT coalesce(max(version), 1) FROM catalogs
                       WHERE effective_from <= issued_at)) AS version
            FROM invoices WHERE id = coalesce(d.credits, d.id) OFFSET 0) o ON true
        JOIN member_states buyers
            ON buyers.place = coalesce(substring(o.vat_id, '^[A-Z]{{2}}'), o.country)
        JOIN sellers USING (version)
        JOIN member_states home ON home.place = sellers.place AND home.state <> buyers.state)
    SELECT %(accounting)s::text AS currency, period, country, vat_id,
           CASE WHEN period IS NOT NULL THEN min(customer) END AS customer,
           CASE WHEN period IS NOT NULL THEN (min(ARRAY[customer, name]))[2] END AS name,
           count(DISTINCT id) AS documents,
           {sum_if_whole("CASE WHEN is_invoice THEN amount ELSE 0 END")} AS invoiced,
           {sum_if_whole("CASE WHEN is_invoice THEN 0 ELSE amount END")} AS adjusted,
           {sum_if_whole("amount")} AS amount,
           {first_missing_rate("currency", "CASE WHEN amount IS NULL THEN issue_date END")}
               AS missing_rate
    FROM (SELECT *, coalesce(vat_id, customer) AS buyer FROM supplies) s
    GROUP BY ROLLUP ((period, country, vat_id, buyer)) HAVING count(*) > 0
    ORDER BY period, country, vat_id COLLATE "C", buyer
"""


def eu_sales(engine: Engine, periods: EuSalesPeriods) -> StreamedReport[EuSalesRow]:
    first, last = periods.days(engine)
    totals: list[EuSalesRow] = []

    def buyers() -> Iterator[EuSalesRow]:
        for row in _rows(engine, first, last, _PERIOD_FORMATS[periods.per]):
            if row.period is None:
                totals.append(row)
            else:
                yield row

    return StreamedReport(EuSalesRow, last, buyers(), totals, first)


def _rows(engine: Engine, first: date, last: date, period: str) -> Iterator[EuSalesRow]:
    states = {place: state for state in EU for place in places_under_vat_of(state)}
    with engine.db.connection() as connection:
        accounting, versions = accounting_currency(connection), load_price_book(connection).versions
        with connection.transaction():
            fix_waiting_rates(connection, accounting)
        parameters = between_in(accounting, first, last) | {
            "period": period,
            "places_in_eu": text_array(states),
            "states": text_array(states.values()),
            "versions": list(versions),
            "seller_countries": text_array(v.catalog.seller.country for v in versions.values()),
        }
        pages = stream_pages(connection, EuSalesRow, _EU_SALES, parameters)
        with connection.transaction(), closing(pages):
            plan_for_a_large_sort(connection)
            yield from chain.from_iterable(pages)
