"""What was agreed about one subscription's fees, as a row of its terms carries it."""

from functools import lru_cache

from pydantic import Field

from onerater.rating.fees import FeeDiscount, FeePrice
from onerater.rating.fields import FrozenModel, Number


class AgreedFees(FrozenModel):
    """A price that is left out is the customer's own, or else the catalog's."""

    seat_price: FeePrice | None = None
    base_price: Number | None = None
    addon_prices: dict[str, FeePrice] = Field(default_factory=dict)
    discounts: tuple[FeeDiscount, ...] = ()
    # No fee is due. Usage still is.
    is_paused: bool = False

    @property
    def discounts_in_force(self) -> tuple[FeeDiscount, ...]:
        return () if self.is_paused else self.discounts

    def stored(self) -> str | None:
        """Returns it as JSON, or None if nothing is agreed."""
        return (
            None
            if self is NOTHING_AGREED or self == NOTHING_AGREED
            else self.model_dump_json(exclude_none=True)
        )


NOTHING_AGREED = AgreedFees()


# Many subscriptions share theirs.
@lru_cache(maxsize=4096)
def parse_agreed_fees(stored: str) -> AgreedFees:
    return AgreedFees.model_validate_json(stored)
