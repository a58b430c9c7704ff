"""The exchange_rates table, which is only appended to."""

from collections.abc import Iterable
from datetime import date, datetime

from onerater.core.db.bulk import copy_rows
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_value
from onerater.rating.exchange import ExchangeRate

_COLUMNS = ", ".join(ExchangeRate._fields)


def append_rates(connection: Connection, rates: Iterable[ExchangeRate], now: datetime) -> None:
    copy_rows(connection, "exchange_rates", f"{_COLUMNS}, recorded_at", ((*r, now) for r in rates))


def rates_between(connection: Connection, first: date, last: date) -> list[ExchangeRate]:
    """Returns the rates of these days in the order in which they were stored."""
    query = f"SELECT {_COLUMNS} FROM exchange_rates WHERE day BETWEEN %s AND %s ORDER BY id"
    return fetch_all(connection, ExchangeRate, query, [first, last])


def last_day_with_rates(connection: Connection, through: date) -> date | None:
    query = "SELECT max(day) FROM exchange_rates WHERE day <= %s"
    return find_value(connection, date, query, [through])
