"""The journal_values table: what foreign entries are worth in the accounting currency."""

from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from msgspec.json import decode

from onerater.core.db.bulk import copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.rating.exchange import ExchangeRate


class EntryValue(NamedTuple):
    entry: int
    accounting_currency: str
    # By position.
    amounts: list[Decimal]
    is_late: bool
    # None where the money itself arrived in the accounting currency.
    rate: ExchangeRate | None


class _Stored(NamedTuple):
    entry: int
    amounts: list[Decimal]
    is_late: bool
    rate: str | None


_NO_RATE = (None,) * len(ExchangeRate._fields)


def store_values(connection: Connection, values: Iterable[EntryValue]) -> None:
    columns = ", ".join((*EntryValue._fields[:-1], *ExchangeRate._fields))
    rows = (
        (entry, accounting, text_array(map(str, amounts)), is_late, *(rate or _NO_RATE))
        for entry, accounting, amounts, is_late, rate in values
    )
    copy_rows(connection, "journal_values", columns, rows)


def load_values(connection: Connection, entries: list[int], accounting: str) -> list[EntryValue]:
    query = """
        SELECT entry, amounts, is_late, CASE WHEN rate IS NOT NULL
               THEN json_build_array(day, base, quote, rate::text, source)::text END AS rate
        FROM journal_values WHERE entry = ANY(%s::bigint[]) AND accounting_currency = %s
    """
    return [
        EntryValue(
            entry, accounting, amounts, is_late, decode(rate, type=ExchangeRate) if rate else None
        )
        for entry, amounts, is_late, rate in fetch_all(
            connection, _Stored, query, [entries, accounting], prepare=False
        )
    ]


def end_lateness(connection: Connection, first_open: date) -> None:
    """Lets the entries of that day and later show the values that came while they were closed."""
    connection.execute(
        "UPDATE journal_values v SET is_late = false WHERE is_late"
        " AND (SELECT date FROM journal j WHERE (j.entry, position) = (v.entry, 1)) >= %s",
        [first_open],
    )
