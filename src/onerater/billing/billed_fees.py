"""The fee lines of a subscription's latest billed period, the only one that is ever adjusted."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.items import DISCOUNT
from onerater.core.db.bulk import as_json
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.invoices.left_to_give_back import Billed
from onerater.invoices.line_types import LineType
from onerater.invoices.lines import ZERO, Line, net_of
from onerater.invoices.store.invoice_lines import FEE_LINES
from onerater.subscriptions.model import Subscription

# A credit names the line as it was first billed, and so does a reissue, which undoes one.
_LINES = f"""
    SELECT l.subscription, l.invoice, l.position, l.type, coalesce(l.item, 'seats') AS item,
           l.quantity, l.amount, l.period_start, l.term, l.adjusts_invoice, l.adjusts_position,
           (SELECT coalesce(-sum(c.amount), 0) FROM invoice_lines c
            WHERE (c.adjusts_invoice, c.adjusts_position) = (l.invoice, l.position)
              AND c.type IN ('credit', 'reissued')) AS credited
    FROM json_to_recordset(%s) AS p (subscription text, period_end timestamptz),
         LATERAL ({FEE_LINES}) l
    ORDER BY l.invoice, l.position
"""


class _Row(NamedTuple):
    subscription: str
    invoice: int
    position: int
    type: LineType
    item: str
    quantity: Decimal
    amount: Decimal
    period_start: datetime
    term: int | None
    adjusts_invoice: int | None
    adjusts_position: int | None
    credited: Decimal


@dataclass(slots=True)
class BilledFees:
    """The lines, stored or drafted, for time that ends at the subscription's `billed_through`."""

    lines: list[Line] = field(default_factory=list)
    # By item, what people have given back with credit notes.
    credited: dict[str, Decimal] = field(default_factory=dict)

    @property
    def fees(self) -> Decimal:
        return net_of(line for line in self.lines if line.item != DISCOUNT)

    @property
    def discount(self) -> Decimal:
        return -net_of(line for line in self.lines if line.item == DISCOUNT)

    @property
    def all_credited(self) -> Decimal:
        return sum(self.credited.values(), ZERO)

    @property
    def is_opened_by_us(self) -> bool:
        """False if nothing was due as the period began, or if an earlier system billed it."""
        return any(line.kind == "subscription" for line in self.lines)

    def first_line(self, item: str | None) -> Line | None:
        """Returns the line that the item's prorations adjust.

        If it began the period with nothing to pay, that is its first remaining time. Unused time
        that adjusts no line shows that the period was billed before the import: then there is none.
        """
        own = [line for line in self.lines if line.item == item and not line.adjusts]
        last = max(own, key=lambda x: (start_of(x), x.type == "unused_time"), default=None)
        return last if last and last.type != "unused_time" else None


def start_of(line: Line) -> datetime:
    assert line.period_start is not None, "a fee is for a stretch of time"
    return line.period_start


def load_billed_fees(
    connection: Connection, issued: Billed, subscriptions: Sequence[Subscription]
) -> dict[str, BilledFees]:
    """Loads them for those that have a change or an end to come. The others have none."""
    found: dict[str, BilledFees] = defaultdict(BilledFees)
    ends = {
        s.id: s.billed_through
        for s in subscriptions
        if s.ends_at or not all(term.is_settled for term in s.terms)
    }
    if not ends:
        return found
    wanted = as_json({"subscription": name, "period_end": end} for name, end in ends.items())
    for row in fetch_all(connection, _Row, _LINES, [wanted]):
        billed = found[row.subscription]
        line = Line(row.type, "", row.quantity, row.amount, term=row.term, item=row.item)
        line.period_start, line.period_end = row.period_start, ends[row.subscription]
        line.key = issued.key(row.invoice, row.position)
        if row.adjusts_invoice and row.adjusts_position:
            line.adjusts = issued.key(row.adjusts_invoice, row.adjusts_position)
        billed.lines.append(line)
        if row.credited:
            billed.credited[row.item] = billed.credited.get(row.item, ZERO) + row.credited
    return found
