"""The measurement behind a usage line, and its place among the parts of its period."""

from datetime import datetime
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_one
from onerater.usage.measurements import Share, Timing
from onerater.usage.store.events.quantities import Window

# A part that was offered again after its invoice was voided stands where the original stood.
_MEASUREMENT = """
    WITH RECURSIVE origin AS (
        SELECT part, replaces FROM measurements WHERE id = %(id)s
        UNION ALL SELECT m.part, m.replaces FROM measurements m JOIN origin o ON m.id = o.replaces)
    SELECT m.id, m.subscription, m.meter, m.rate, m.period_start, m.period_end, m.quantity,
           m.amount, m.already_credited, m.currency, m.plan, m.catalog_version,
           m.negotiated_price, m.shares, m.set_off,
           m.watermark, m.rated_at, m.replaces, m.timing,
           coalesce(m.full_seconds, p.full_seconds, 0) AS full_seconds, o.part AS original_part, (
        SELECT max(b.watermark) FROM measurements b
        WHERE (b.subscription, b.period_start, b.meter) = (m.subscription, m.period_start, m.meter)
          AND (b.stage, b.rate) = (m.stage, m.rate) AND b.part < o.part) AS seen_before
    FROM measurements m LEFT JOIN usage_periods p USING (subscription, period_start),
         (SELECT min(part) AS part FROM origin) o
    WHERE m.id = %(id)s
"""


class Measured(NamedTuple):
    id: UUID
    subscription: str
    meter: str
    rate: str
    period_start: datetime
    period_end: datetime
    quantity: Decimal
    amount: Decimal
    already_credited: Decimal
    currency: str
    plan: str | None
    catalog_version: int | None
    negotiated_price: int | None
    shares: list[Share] | None
    set_off: Decimal
    # None if it was read back from an invoice after a restore.
    watermark: int | None
    rated_at: datetime
    replaces: UUID | None
    timing: Timing | None
    full_seconds: Decimal
    original_part: int
    # The watermark of the part before.
    seen_before: int | None

    def window(self, book: PriceBook) -> Window:
        assert self.watermark is not None, "its events are no longer known"
        aggregation, period = (
            book.meters[self.meter].aggregation,
            (self.period_start, self.period_end),
        )
        return Window(
            aggregation, self.subscription, self.meter, *period, self.full_seconds, self.watermark
        )


def find_measured(connection: Connection, measurement: UUID | None) -> Measured | None:
    return find_one(connection, Measured, _MEASUREMENT, {"id": measurement})
