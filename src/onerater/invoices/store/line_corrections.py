"""The line_corrections table: what each line gives back of a line that charged."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.bulk import copy_rows
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all


class StoredCorrection(NamedTuple):
    """Its amounts are negative where it undoes a correction."""

    invoice: int
    position: int
    corrected_invoice: int
    corrected_position: int
    amount: Decimal
    tax: Decimal = Decimal(0)
    is_inferred: bool = False


# The columns of `StoredCorrection`.
CORRECTION = ", ".join(StoredCorrection._fields)


def store_corrections(connection: Connection, corrections: Iterable[StoredCorrection]) -> None:
    types = "int8 int4 int8 int4 numeric numeric bool"
    copy_rows(connection, "line_corrections", CORRECTION, corrections, types)


def corrections_made_by(connection: Connection, invoice_id: int) -> list[StoredCorrection]:
    query = (
        f"SELECT {CORRECTION} FROM line_corrections WHERE invoice = %s"
        " ORDER BY position, corrected_invoice, corrected_position"
    )
    return fetch_all(connection, StoredCorrection, query, [invoice_id])
