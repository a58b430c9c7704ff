"""The invoice_rates table: the exchange rate that each foreign document keeps."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.bulk import copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_pairs
from onerater.rating.exchange import ExchangeRate

_RATE = ", ".join(ExchangeRate._fields)


class Converted(NamedTuple):
    invoice: int
    accounting_currency: str
    tax: Decimal


def store_invoice_rates(
    connection: Connection, rows: Iterable[tuple[ExchangeRate, Converted]]
) -> None:
    columns = ", ".join((_RATE, *Converted._fields))
    copy_rows(connection, "invoice_rates", columns, ((*rate, *rest) for rate, rest in rows))


def load_invoice_rates(
    connection: Connection, invoices: Iterable[int], accounting_currency: str
) -> dict[int, tuple[ExchangeRate, Converted]]:
    query = f"""
        SELECT {_RATE}, {", ".join(Converted._fields)} FROM invoice_rates
        WHERE invoice = ANY(%s::bigint[]) AND accounting_currency = %s
    """
    parameters = [text_array(map(str, invoices)), accounting_currency]
    rows = fetch_pairs(connection, ExchangeRate, Converted, query, parameters)
    return {converted.invoice: (rate, converted) for rate, converted in rows}
