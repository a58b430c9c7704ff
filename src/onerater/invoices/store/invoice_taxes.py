"""The invoice_taxes table: each document's tax, rate by rate."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.seller import TaxCategory
from onerater.core.db.bulk import copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all


class StoredTax(NamedTuple):
    """One rate of a document. The category and percent are None if its issuer did not say."""

    invoice: int
    position: int
    category: TaxCategory | None
    percent: Decimal | None
    exemption_reason: str | None
    net: Decimal
    tax: Decimal
    tax_given_back: Decimal = Decimal(0)


_COLUMNS = ", ".join(StoredTax._fields)
_TYPES = "int8 int4 text numeric text numeric numeric numeric"


def store_taxes(connection: Connection, taxes: Sequence[StoredTax]) -> None:
    copy_rows(connection, "invoice_taxes", _COLUMNS, taxes, _TYPES)


def load_taxes(connection: Connection, invoice_ids: Iterable[int]) -> list[StoredTax]:
    query = (
        f"SELECT {_COLUMNS} FROM invoice_taxes WHERE invoice = ANY(%s::bigint[])"
        " ORDER BY invoice, position"
    )
    return fetch_all(connection, StoredTax, query, [text_array(map(str, invoice_ids))])
