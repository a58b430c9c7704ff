"""The journal's entries with their documents. All that is read here is final for a closed day."""

import datetime as dt
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from onerater.catalog.accounts import Account
from onerater.catalog.days import load_days
from onerater.catalog.seller import TaxCategory
from onerater.core.db.planner import plan_for_a_large_sort
from onerater.core.db.pool import Connection
from onerater.core.db.rows import stream_ahead
from onerater.core.db.snapshots import read_one_snapshot
from onerater.core.engine import Engine
from onerater.currencies.store.exchange_rates import last_day_with_rates
from onerater.currencies.valuing import value_journal
from onerater.exports.charts import Sale
from onerater.exports.spans import Span
from onerater.journal.accounts import EntryKind
from onerater.journal.store.closings import closed_through

_ROWS_PER_FETCH = 2_000


class Row(NamedTuple):
    """An amount that is debited to one account and credited to another."""

    entry: int
    product: str | None
    tax_category: TaxCategory | None
    tax_percent: str | None
    country: str | None
    debit: Account
    credit: Account
    # Zero in an exchange difference, and in a value that came after its day was closed.
    amount: Decimal
    # None while a rate is missing.
    accounting_amount: Decimal | None
    first_day: dt.date | None
    last_day: dt.date | None
    # The rest is the same in all rows of an entry.
    kind: EntryKind
    date: dt.date
    belongs_to: dt.date
    currency: str
    customer: str | None
    debtor_number: int | None
    document: str | None
    # The invoice that the document credits.
    credited: str | None
    due_date: dt.date | None
    # As on the document.
    name: str | None
    vat_id: str | None

    @property
    def sale(self) -> Sale:
        return self[1:5]


Entry = list[Row]


def rows_query(journal: str) -> str:
    """Returns the query for `Row` over these rows of `valued_journal`, as of `%(closing)s`."""
    return f"""
        SELECT j.entry, j.product, j.tax_category, trim_scale(j.tax_percent)::text AS tax_percent,
               j.country, j.debit, j.credit, j.amount, j.accounting_amount, j.first_day, j.last_day,
               j.kind, j.date, j.belongs_to, j.currency, j.customer,
               coalesce(earlier.number, c.debtor_number) AS debtor_number, i.number AS document,
               CASE WHEN i.credits IS NOT NULL
                    THEN (SELECT number FROM invoices WHERE id = i.credits) END AS credited,
               i.due_date, i.buyer ->> 'name' AS name, i.buyer ->> 'vat_id' AS vat_id
        FROM ({journal}) j
        LEFT JOIN invoices i ON i.id = j.invoice
        LEFT JOIN customers c ON c.id = j.customer
        LEFT JOIN (SELECT DISTINCT ON (customer) customer, number FROM earlier_debtor_numbers
                   WHERE closing >= %(closing)s ORDER BY customer, closing) earlier
               ON earlier.customer = j.customer
        ORDER BY j.date, j.entry, j.position
    """


@contextmanager
def valued_snapshot(engine: Engine, last: dt.date, rates_through: dt.date) -> Iterator[Connection]:
    """Values the journal, unless it is closed through `last`, and reads it as of one instant."""
    with engine.db.connection() as connection:
        if last > (closed_through(connection) or dt.date.min):
            value_journal(connection, rates_through)
        with connection.transaction():
            read_one_snapshot(connection)
            plan_for_a_large_sort(connection)
            yield connection


def last_settled_day(engine: Engine, last: dt.date) -> dt.date:
    """Returns how far a mere look may value the journal: today only once its own rates are in."""
    with engine.db.connection() as connection:
        yesterday = load_days(connection).day_of(engine.now()) - dt.timedelta(days=1)
        return min(last, max(yesterday, last_day_with_rates(connection, last) or yesterday))


@contextmanager
def read_entries(connection: Connection, accounting: str, span: Span) -> Iterator[Iterator[Entry]]:
    """Gives the span's entries by day and number. Meanwhile the connection can do nothing else."""
    query = rows_query(
        "SELECT * FROM valued_journal(%(accounting)s) WHERE date BETWEEN %(first)s AND %(last)s"
    )
    parameters = {
        "accounting": accounting,
        "first": span.first,
        "last": span.last,
        "closing": span.closing,
    }
    rows: Generator[Row] = stream_ahead(connection, Row, query, parameters, size=_ROWS_PER_FETCH)
    with closing(rows):
        yield as_entries(rows)


def as_entries(rows: Iterator[Row]) -> Iterator[Entry]:
    return (list(entry) for _, entry in groupby(rows, itemgetter(0)))
