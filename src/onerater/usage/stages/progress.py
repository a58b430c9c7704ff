"""How far a subscription has come towards its minimums, as users see it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from onerater.rating.minimums import Commitment
from onerater.rating.money import format_money


class MinimumProgress(BaseModel):
    per: Literal["period", "phase"]
    counts: Literal["usage", "all"]
    start: datetime
    end: datetime
    amount: str = Field(description="The minimum, prorated where its time is cut short.")
    spent: str = Field(description="What counts towards it so far, after discounts.")
    remaining: str = Field(description="The shortfall, if nothing more is used.")


def progress_towards(commitment: Commitment, currency: str) -> MinimumProgress:
    return MinimumProgress(
        per=commitment.per,
        counts="usage" if commitment.fees is None else "all",
        start=commitment.start,
        end=commitment.end,
        amount=format_money(commitment.owed, currency),
        spent=format_money(commitment.counted, currency),
        remaining=format_money(commitment.shortfall, currency),
    )
