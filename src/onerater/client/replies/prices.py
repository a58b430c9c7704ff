"""What other prices would change."""

from datetime import datetime
from decimal import Decimal

from msgspec import Struct


class Replayed(Struct, frozen=True):
    customer: str
    subscription: str
    currency: str
    periods: int
    before: Decimal
    after: Decimal
    difference: Decimal
    problem: str | None


class Replay(Struct, frozen=True):
    """The last periods' real usage under other prices, net of tax."""

    terms_at: datetime
    differences: list[Replayed]
    not_listed: int
    not_replayed: int


class Repriced(Struct, frozen=True):
    applied: bool
    subscriptions: int
    first_start: datetime
    last_start: datetime
    # Only a preview has these.
    replay: Replay | None
    confirmation: str | None = None
