"""The `journal` table. The schema's functions decide what each fact posts."""

import datetime as dt
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.accounts import Account
from onerater.catalog.seller import TaxCategory
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, stream
from onerater.journal.accounts import EntryKind


class JournalRow(NamedTuple):
    """A positive amount that is debited to one account and credited to another."""

    entry: int
    position: int
    kind: EntryKind
    source: int | None
    belongs_to: dt.date
    date: dt.date
    customer: str | None
    invoice: int | None
    currency: str
    debit: Account
    credit: Account
    amount: Decimal
    product: str | None
    tax_category: TaxCategory | None
    tax_percent: Decimal | None
    country: str | None
    first_day: dt.date | None
    last_day: dt.date | None


class Balance(NamedTuple):
    account: Account
    currency: str
    # Debits less credits.
    amount: Decimal


# The columns of `JournalRow`.
JOURNAL_ROW = ", ".join(JournalRow._fields)
_IN_ORDER = "ORDER BY date, entry, position"


def post_documents(connection: Connection, invoice_ids: Iterable[int]) -> None:
    """Posts invoices and credit notes of ours, once their lines and taxes are stored."""
    connection.execute("SELECT post_documents(%s::bigint[])", [text_array(map(str, invoice_ids))])


def post_stripe_document(connection: Connection, invoice_id: int) -> None:
    """Posts our copy of Stripe's invoice or credit note, once all its parts are stored."""
    connection.execute("SELECT post_stripe_document(%s)", [invoice_id])


def rows_about(connection: Connection, invoice_id: int) -> list[JournalRow]:
    """Returns the rows of a document, of its revenue and of the money on it."""
    query = f"SELECT {JOURNAL_ROW} FROM journal WHERE invoice = %s {_IN_ORDER}"
    return fetch_all(connection, JournalRow, query, [invoice_id])


def stream_rows(connection: Connection, first: dt.date, last: dt.date) -> Iterator[JournalRow]:
    """Yields the rows posted from one day through another. It needs a transaction."""
    query = f"SELECT {JOURNAL_ROW} FROM journal WHERE date BETWEEN %s AND %s {_IN_ORDER}"
    return stream(connection, JournalRow, query, [first, last])


def balances(connection: Connection, through: dt.date) -> list[Balance]:
    """Returns the balance at the end of that day of each account that has one."""
    query = """
        SELECT account, currency, sum(amount) AS amount FROM journal_postings WHERE date <= %s
        GROUP BY 1, 2 HAVING sum(amount) <> 0 ORDER BY 1, 2
    """
    return fetch_all(connection, Balance, query, [through])
