"""The lines of our copies of Stripe's documents."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from decimal import Decimal
from operator import attrgetter
from typing import Any
from uuid import UUID

from onerater.core.db.bulk import copy_rows
from onerater.core.db.pool import Connection
from onerater.stripe.invoices.taxes import Taxed
from onerater.usage.measurements import usage_line_type


@dataclass(slots=True)
class LineRow:
    """The schema explains each column."""

    kind: str
    type: str
    rater: str
    stripe_line_id: str
    description: str
    quantity: Decimal | int
    amount: Decimal
    subscription: str | None = None
    meter: str | None = None
    period_start: datetime | None = None
    period_end: datetime | None = None
    plan: str | None = None
    catalog_version: int | None = None
    negotiated_price: int | None = None
    measurement: UUID | None = None
    adjusts_invoice: int | None = None
    adjusts_position: int | None = None
    rest_of_invoice: int | None = None
    rest_of_position: int | None = None


_NAMES = [column.name for column in fields(LineRow)]
_COLUMNS = f"invoice, position, tax_category, tax_percent, {', '.join(_NAMES)}"
_as_row = attrgetter(*_NAMES)


def usage_row(
    ours: Any, stripe_line: str, description: str, amount: Decimal, is_linked: bool
) -> LineRow:
    """`ours` is a measurement or a tag. In Stripe the quantity is one; the real one is ours."""
    line_type = usage_line_type(int(ours.part), ours.quantity, ours.replaces)
    price = ("plan", "catalog_version", "negotiated_price")
    details = usage_of(ours) | {name: getattr(ours, name, None) for name in price}
    details["measurement"] = ours.id if is_linked else None
    return LineRow(
        "usage", line_type, "onerater", stripe_line, description, ours.quantity, amount, **details
    )


def usage_of(source: Any) -> dict[str, Any]:
    """Whose usage it is, of which meter and period."""
    names = ("subscription", "meter", "period_start", "period_end")
    return {name: getattr(source, name) for name in names}


def store_lines(
    connection: Connection, invoice_id: int, rows: Sequence[LineRow], taxed: Sequence[Taxed]
) -> None:
    numbered = enumerate(zip(rows, taxed, strict=True), 1)
    values = [(invoice_id, n, *tax.rate, *_as_row(row)) for n, (row, tax) in numbered]
    copy_rows(connection, "invoice_lines", _COLUMNS, values)


def store_corrections(connection: Connection, corrections: Sequence[tuple[object, ...]]) -> None:
    columns = "invoice, position, corrected_invoice, corrected_position, amount, tax"
    copy_rows(connection, "line_corrections", columns, corrections)


def corrections_within(invoice_id: int, rows: Sequence[LineRow]) -> list[tuple[object, ...]]:
    """Ties negative usage to the lines beside it, where those cover all of it."""
    left: dict[object, dict[int, Decimal]] = {}
    corrections: list[tuple[object, ...]] = []
    for position, row in enumerate(rows, 1):
        if row.measurement is None:
            continue
        lines, wanted = (
            left.setdefault((row.subscription, row.meter, row.period_start), {}),
            -row.amount,
        )
        if wanted < 0:
            lines[position] = row.amount
        elif wanted <= sum(lines.values()):
            for charged in reversed(lines):
                if taken := min(wanted, lines[charged]):
                    lines[charged], wanted = lines[charged] - taken, wanted - taken
                    corrections.append((invoice_id, position, invoice_id, charged, taken, 0))
    return corrections
