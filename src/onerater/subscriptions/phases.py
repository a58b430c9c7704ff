"""A contract as billing reads it: stretches of time, each with all the terms in force."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from typing import Literal

import msgspec
from msgspec import Struct

from onerater.rating.discounts import Discount
from onerater.rating.price_keys import PriceKeys


class Minimum(Struct, frozen=True, omit_defaults=True):
    amount: Decimal
    per: Literal["period", "phase"]
    counts: Literal["usage", "all"]
    # Only per phase: the time that it covers. A pause can cut that time into several `Phase`s.
    start: datetime | None = None
    end: datetime | None = None


class Prepaid(Struct, frozen=True):
    """Credit that is granted for each usage period."""

    amount: Decimal
    roll_over: bool


class Phase(Struct, frozen=True, omit_defaults=True):
    """The terms in [start, end). Fees are billed from the `terms` rows that are written from it."""

    start: datetime
    end: datetime | None = None
    # The place in the file, from 1, of the phase that it is, continues or renews.
    number: int = 1
    # How many renewals have begun by its start.
    renewals: int = 0
    is_paused: bool = False
    plan: str | None = None
    seats: int | None = None
    seat_price: Decimal | None = None
    base_price: Decimal | None = None
    addons: dict[str, int] = {}
    addon_prices: dict[str, Decimal] = {}
    usage: dict[str, PriceKeys] = {}
    discounts: tuple[Discount, ...] = ()
    minimum: Minimum | None = None
    prepaid: Prepaid | None = None

    def prices_fees_like(self, other: "Phase") -> bool:
        """Tells whether both have the same items, prices and discounts on fees."""
        return _fee_terms(self) == _fee_terms(other)


def _fee_terms(p: Phase) -> object:
    discounts = [(each.percent, each.amount) for each in p.discounts if each.on != "usage"]
    return p.plan, p.seats, p.addons, p.seat_price, p.base_price, p.addon_prices, discounts


def fee_changes(phases: Sequence[Phase]) -> list[datetime]:
    """Returns each instant at which the fees change, or a pause begins or ends."""
    return [
        later.start
        for earlier, later in pairwise(phases)
        if earlier.is_paused != later.is_paused or not later.prices_fees_like(earlier)
    ]


def price_keys_as_json(keys: PriceKeys) -> object:
    return keys.model_dump(mode="json", exclude_none=True, exclude_unset=True)


# Validating is slow, and many contracts agree the same prices.
@lru_cache(maxsize=4096)
def _parse_price_keys(text: bytes) -> PriceKeys:
    return PriceKeys.model_validate_json(text)


_ENCODER = msgspec.json.Encoder(enc_hook=price_keys_as_json)
_DECODER = msgspec.json.Decoder(
    list[Phase], dec_hook=lambda _, keys: _parse_price_keys(_ENCODER.encode(keys))
)


def phases_as_json(phases: Sequence[Phase]) -> str:
    return _ENCODER.encode(phases).decode()


def parse_phases(text: str) -> list[Phase]:
    return _DECODER.decode(text)
