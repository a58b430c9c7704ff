"""A page of the journal's entries, to read."""

import datetime as dt
from typing import Annotated, NamedTuple

from pydantic import Field

from onerater.catalog.accounts import Account
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.core.inputs import Id
from onerater.currencies.rates import accounting_currency
from onerater.exports.charts import Chart
from onerater.exports.entries import (
    Entry,
    Row,
    as_entries,
    last_settled_day,
    rows_query,
    valued_snapshot,
)
from onerater.exports.spans import load_spans
from onerater.reports.report import Between, Day


class EntryFilter(Between):
    account: Account | None = None
    customer: Id | None = None
    # The last entry of the page before, and its day.
    after: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    after_day: Day | None = None


class Listed(NamedTuple):
    rows: Entry
    chart: Chart
    # What the console finds its document by.
    document_key: str | None


class EntryPage(NamedTuple):
    first_day: dt.date
    last_day: dt.date
    accounting_currency: str
    entries: list[Listed]
    has_more: bool


class _Found(NamedTuple):
    date: dt.date
    entry: int
    document_key: str | None


_FOUND = """
    SELECT date, entry,
           (SELECT coalesce(stripe_id, number) FROM invoices WHERE id = invoice) AS document_key
    FROM (SELECT DISTINCT date, entry, invoice FROM valued_journal(%(accounting)s)
          WHERE date BETWEEN %(first)s AND %(last)s AND (date, entry) > (%(day)s, %(entry)s)
            AND (%(account)s::text IS NULL OR %(account)s IN (debit, credit))
            AND (%(customer)s::text IS NULL OR customer = %(customer)s)
          ORDER BY date, entry LIMIT %(limit)s) found
    ORDER BY date, entry
"""
_ROWS = rows_query("""
    SELECT * FROM valued_journal(%(accounting)s)
    WHERE entry = ANY(%(entries)s::bigint[]) AND date BETWEEN %(first)s AND %(last)s
""")


def list_entries(engine: Engine, which: EntryFilter, limit: int) -> EntryPage:
    """Returns whole entries, of which some row fits the filter, by day and number."""
    first, last = which.days(engine)
    with valued_snapshot(engine, last, last_settled_day(engine, last)) as connection:
        accounting, listed = accounting_currency(connection), []
        asked: dict[str, object] = {"accounting": accounting, "first": first, "last": last}
        asked |= {"limit": limit + 1}
        asked |= {"account": which.account, "customer": which.customer, "day": first, "entry": 0}
        if which.after and which.after_day:
            asked |= {"day": which.after_day, "entry": which.after}
        found = fetch_all(connection, _Found, _FOUND, asked, prepare=False)
        keys = {each.entry: each.document_key for each in found[:limit]}
        for span in load_spans(connection, found[0].date, found[-1].date) if found else ():
            asked |= {"first": span.first, "last": span.last, "closing": span.closing}
            rows = fetch_all(connection, Row, _ROWS, asked | {"entries": [*keys]}, prepare=False)
            listed += [Listed(e, span.chart, keys[e[0].entry]) for e in as_entries(iter(rows))]
    return EntryPage(first, last, accounting, listed, len(found) > limit)
