"""A measurement: one priced quantity of one meter in one period, as it is stored."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from decimal import Decimal
from operator import attrgetter
from typing import Any, Literal
from uuid import UUID

from psycopg.rows import args_row

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.bulk import copy_rows, text_array
from onerater.core.db.pool import Connection

UsageLineType = Literal["usage", "late_usage", "usage_correction"]

_SUFFIXES = {"usage": "", "late_usage": " (late usage)", "usage_correction": " (correction)"}


@dataclass(slots=True)
class Measurement:
    """The schema explains each column."""

    id: UUID
    subscription: str
    meter: str
    period_start: datetime
    period_end: datetime
    part: int
    quantity: Decimal
    amount: Decimal
    already_credited: Decimal
    currency: str
    plan: str | None
    catalog_version: int | None
    negotiated_price: int | None
    watermark: int | None
    rated_at: datetime
    replaces: UUID | None = None
    stripe_item_id: str | None = None
    invoiced_on: int | None = None
    shares: list[dict[str, Any]] | None = None
    unit_price: Decimal | None = None

    @property
    def line_amount(self) -> Decimal:
        return self.amount + self.already_credited

    @property
    def line_type(self) -> UsageLineType:
        return usage_line_type(self.part, self.quantity, self.replaces)

    def description(self, book: PriceBook) -> str:
        meter = book.meters.get(self.meter)
        name = meter.name if meter and meter.name else self.meter
        return name + _SUFFIXES[self.line_type]


_NAMES = [column.name for column in fields(Measurement)]
MEASUREMENT_COLUMNS = ", ".join(_NAMES)
_TYPES = """
    uuid text text timestamptz timestamptz int4 numeric numeric numeric text text int4 int8 int8
    timestamptz uuid text int8 jsonb numeric
"""
_as_row = attrgetter(*_NAMES)


def usage_line_type(part: int, quantity: Decimal, replaces: UUID | None) -> UsageLineType:
    if part == 1 or replaces:
        return "usage"
    return "usage_correction" if quantity <= 0 else "late_usage"


def new_measurement_id(now: datetime) -> UUID:
    """Random after the time, as in UUID version 7, so that a run fills only its indexes' ends."""
    milliseconds = int(now.timestamp() * 1000)
    return UUID(bytes=milliseconds.to_bytes(6) + os.urandom(10), version=4)


def store_measurements(connection: Connection, measurements: Sequence[Measurement]) -> None:
    rows = [_as_row(measurement) for measurement in measurements]
    copy_rows(connection, "measurements", MEASUREMENT_COLUMNS, rows, _TYPES)


def mark_invoiced(connection: Connection, measurements: Iterable[Measurement]) -> None:
    """Saves `invoiced_on` for those that were stored before they had one."""
    connection.cursor().executemany(
        "UPDATE measurements SET invoiced_on = %s WHERE id = %s",
        [(each.invoiced_on, each.id) for each in measurements if each.invoiced_on],
    )


def uninvoiced_measurements(
    connection: Connection, subscription_ids: Iterable[str]
) -> list[Measurement]:
    """Oldest first. On a subscription that Stripe holds, some may be in an open hand-over."""
    return (
        connection.cursor(row_factory=args_row(Measurement))
        .execute(
            f"SELECT {MEASUREMENT_COLUMNS} FROM measurements"
            " WHERE subscription = ANY(%s::text[]) AND invoiced_on IS NULL"
            " ORDER BY period_start, meter, part",
            [text_array(subscription_ids)],
        )
        .fetchall()
    )
