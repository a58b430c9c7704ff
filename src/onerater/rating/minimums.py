"""How far a customer's spending falls short of a minimum."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from msgspec import Struct


class Commitment(Struct, frozen=True):
    """A minimum for [start, end), and what has been spent towards it."""

    per: Literal["period", "phase"]
    start: datetime
    end: datetime
    # Prorated, where the time is less than the minimum was agreed for.
    minimum: Decimal
    # After discounts, as the fees are.
    usage: Decimal
    # None if it counts only usage.
    fees: Decimal | None
    # Where a committed term ends early and its rest is billed: the minimum for the time after the
    # end, less the fees that would have counted towards it.
    rest: Decimal = Decimal(0)

    @property
    def owed(self) -> Decimal:
        return self.minimum + self.rest

    @property
    def counted(self) -> Decimal:
        return self.usage + (self.fees or 0)

    @property
    def shortfall(self) -> Decimal:
        return max(self.owed - self.counted, Decimal(0))
