"""The stages that follow a period's prices: discount, minimum, then prepaid credit.

Each is cumulative, as rating is: what is owed on all now known, less what was measured before.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

from onerater.core.db.pool import Connection
from onerater.subscriptions.model import Subscription
from onerater.usage.measurements import Measured, Measurement, Stage, Strand, new_measurement_id
from onerater.usage.periods import UsagePeriod
from onerater.usage.pricing import Stretch

_ZERO = Decimal(0)


@dataclass(slots=True)
class StagedPeriod:
    """A period whose usage is all priced, as it passes from stage to stage."""

    subscription: Subscription
    period: UsagePeriod
    # What was stored before this rating.
    before: Mapping[Strand, Measured]
    # For each meter and rate, its stretches and the running total at the end of each.
    priced: list[tuple[list[Stretch], list[Decimal]]] = field(default_factory=list)
    # What this rating adds, in the order of the invoice.
    measurements: list[Measurement] = field(default_factory=list)

    def total(self, *stages: Stage) -> Decimal:
        """Sums what these stages come to for the whole period, this rating included."""
        stored = (each.amount for strand, each in self.before.items() if strand.stage in stages)
        fresh = (each.amount for each in self.measurements if each.stage in stages)
        return sum(stored, _ZERO) + sum(fresh, _ZERO)

    @property
    def owed(self) -> Decimal:
        """What the period comes to before prepaid credit and tax."""
        return self.total("usage", "discount", "shortfall")

    def add(self, stage: Stage, amount: Decimal, now: datetime, rate: str = "") -> None:
        """Measures a difference in one stage, unless it is zero. Call it once for each rate."""
        if not amount:
            return
        s, earlier = self.subscription, self.before.get(Strand(stage, "", rate))
        part = earlier.parts + 1 if earlier else 1
        self.measurements.append(
            Measurement(
                id=new_measurement_id(now),
                subscription=s.id,
                meter="",
                period_start=self.period.start,
                period_end=self.period.end,
                part=part,
                quantity=_ZERO,
                amount=amount,
                already_credited=_ZERO,
                currency=s.currency,
                plan=None,
                catalog_version=None,
                negotiated_price=None,
                watermark=s.usage_watermark,
                rated_at=now,
                stage=stage,
                rate=rate,
            )
        )


def has_stages(subscription: Subscription) -> bool:
    """Whether any of its periods may need a stage. It is decided without a query."""
    return False


def run_stages(connection: Connection, periods: Sequence[StagedPeriod], now: datetime) -> None:
    """Adds each stage's measurements to the periods of a batch, which come oldest first."""
