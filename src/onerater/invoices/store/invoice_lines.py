"""The invoice_lines table."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

from onerater.catalog.seller import TaxCategory
from onerater.core.db.bulk import copy_rows
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column, fetch_value, find_one
from onerater.invoices.line_types import LineKind, LineType
from onerater.rating.raters import Rater


class StoredLine(NamedTuple):
    """A line of a document, as it is written and read. The schema explains each column."""

    invoice: int
    position: int
    kind: LineKind
    type: LineType
    rater: Rater
    description: str
    quantity: Decimal
    amount: Decimal
    unit_price: Decimal | None = None
    subscription: str | None = None
    meter: str | None = None
    rate: str | None = None
    period_start: datetime | None = None
    period_end: datetime | None = None
    plan: str | None = None
    catalog_version: int | None = None
    negotiated_price: int | None = None
    measurement: UUID | None = None
    term: int | None = None
    item: str | None = None
    seats: int | None = None
    seat_price: Decimal | None = None
    adjusts_invoice: int | None = None
    adjusts_position: int | None = None
    rest_of_invoice: int | None = None
    rest_of_position: int | None = None
    tax_category: TaxCategory | None = None
    tax_percent: Decimal | None = None
    tax_exemption_reason: str | None = None
    wording: str | None = None
    stripe_line_id: str | None = None

    @property
    def adjusts(self) -> tuple[int, int] | None:
        """The invoice and position of the line that it prorates, credits or reissues."""
        if self.adjusts_invoice and self.adjusts_position:
            return self.adjusts_invoice, self.adjusts_position
        return None

    @property
    def rest_of(self) -> tuple[int, int] | None:
        """The invoice and position of the line that it continues."""
        if self.rest_of_invoice and self.rest_of_position:
            return self.rest_of_invoice, self.rest_of_position
        return None


# The columns of `StoredLine`, from `invoice_lines l`.
LINE = ", ".join(f"l.{name}" for name in StoredLine._fields)

# Our fees of `p.subscription` for the period that ends at `p.period_end`, with their prorations
# and discounts. No period is over a year long.
FEE_LINES = """
    SELECT * FROM invoice_lines
    WHERE (subscription, period_end) = (p.subscription, p.period_end) AND rater = 'onerater'
      AND kind = 'subscription' AND period_start > p.period_end - interval '13 months'
    UNION ALL
    SELECT * FROM invoice_lines
    WHERE (subscription, period_end) = (p.subscription, p.period_end) AND rater = 'onerater'
      AND type IN ('unused_time', 'remaining_time', 'fee_discount')
"""

_COLUMNS = ", ".join(StoredLine._fields)
_TYPES = """
    int8 int4 text text text text numeric numeric numeric text text text timestamptz timestamptz
    text int4 int8 uuid int8 text int4 numeric int8 int4 int8 int4 text numeric text text
    text
"""


def store_lines(connection: Connection, lines: Iterable[StoredLine]) -> None:
    copy_rows(connection, "invoice_lines", _COLUMNS, lines, _TYPES)


def attach_measurement(
    connection: Connection, invoice_id: int, position: int, measurement: UUID
) -> None:
    """Ties a line of Stripe's to the measurement that was made from it after a restore."""
    connection.execute(
        "UPDATE invoice_lines SET measurement = %s WHERE (invoice, position) = (%s, %s)",
        [measurement, invoice_id, position],
    )


def load_lines(connection: Connection, invoice_id: int) -> list[StoredLine]:
    query = f"SELECT {LINE} FROM invoice_lines l WHERE invoice = %s ORDER BY position"
    return fetch_all(connection, StoredLine, query, [invoice_id])


def subscriptions_on(connection: Connection, invoice_id: int) -> list[str]:
    """Returns the subscription of each line that has one."""
    query = "SELECT subscription FROM invoice_lines WHERE invoice = %s AND subscription IS NOT NULL"
    return fetch_column(connection, str, query, [invoice_id])


def find_line(connection: Connection, invoice_id: int, position: int) -> StoredLine | None:
    query = f"SELECT {LINE} FROM invoice_lines l WHERE invoice = %s AND position = %s"
    return find_one(connection, StoredLine, query, [invoice_id, position])


def length_of_descriptions(connection: Connection, invoice_id: int) -> int:
    query = "SELECT sum(length(description)) FROM invoice_lines WHERE invoice = %s"
    return fetch_value(connection, int, query, [invoice_id])


def credited_of_line(connection: Connection, invoice_id: int, position: int) -> Decimal:
    """Returns what the credit lines that name this line come to, net of tax."""
    query = (
        "SELECT coalesce(-sum(amount), 0) FROM invoice_lines"
        " WHERE (adjusts_invoice, adjusts_position) = (%s, %s) AND type = 'credit'"
    )
    return fetch_value(connection, Decimal, query, [invoice_id, position])
