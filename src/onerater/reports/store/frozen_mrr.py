"""The `frozen_mrr` table: each customer's MRR at the end of each closed month."""

from collections.abc import Generator, Iterable
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.bulk import copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, stream_pages
from onerater.reports.store.frozen_reports import DAY_IS_OPEN


class Mrr(NamedTuple):
    customer: str
    currency: str
    day: date
    amount: Decimal


_COLUMNS = ", ".join(Mrr._fields)


def store_mrr(connection: Connection, rows: Iterable[Mrr]) -> None:
    copy_rows(connection, "frozen_mrr", _COLUMNS, rows)


def stream_mrr(connection: Connection, day: date) -> Generator[list[Mrr]]:
    query = f"SELECT {_COLUMNS} FROM frozen_mrr WHERE day = %s ORDER BY customer, currency"
    return stream_pages(connection, Mrr, query, [day])


def first_mrr_of(connection: Connection, customers: Iterable[str], through: date) -> list[Mrr]:
    """Returns each one's earliest row in each currency."""
    query = f"""
        SELECT DISTINCT ON (customer, currency) {_COLUMNS} FROM frozen_mrr
        WHERE customer = ANY(%s::text[]) AND day <= %s ORDER BY customer, currency, day
    """
    return fetch_all(connection, Mrr, query, [text_array(customers), through])


def discard_open_mrr(connection: Connection) -> None:
    connection.execute(f"DELETE FROM frozen_mrr WHERE {DAY_IS_OPEN}")
