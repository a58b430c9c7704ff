"""What a number of seats or add-ons costs for a period, and what a discount takes off fees."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Self

from pydantic import Discriminator, Field, Tag, model_validator

from onerater.rating.fields import FrozenModel, Number
from onerater.rating.money import EXACT
from onerater.rating.prices import GraduatedPrice, PackagePrice, UnitPrice, VolumePrice

_Table = Annotated[
    UnitPrice | GraduatedPrice | VolumePrice | PackagePrice, Field(discriminator="model")
]


def _form_of(price: object) -> str:
    return "table" if isinstance(price, Mapping | FrozenModel) else "each"


# A price for each, or a table of the same models as usage prices.
FeePrice = Annotated[
    Annotated[Number, Tag("each")] | Annotated[_Table, Tag("table")],
    Discriminator(_form_of),
]


class FeeDiscount(FrozenModel):
    """A percentage of the fees, or an amount for each whole period."""

    percent: Annotated[Number, Field(le=100)] | None = None
    amount: Number | None = None

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if (self.percent is None) == (self.amount is None):
            raise ValueError("give either percent or amount")
        return self


def fee_for(price: FeePrice, count: int) -> Decimal:
    """Returns the unrounded cost of so many for a whole period."""
    if isinstance(price, Decimal):
        return EXACT.multiply(price, count)
    return price.amount(Decimal(count))


def discount_on(fees: Fraction, discounts: Iterable[FeeDiscount]) -> Fraction:
    """Returns what comes off a whole period's fees. Each discount applies to what is left."""
    left = fees
    for each in discounts:
        off = Fraction(each.amount or 0) + left * Fraction(each.percent or 0) / 100
        left -= min(off, left)
    return fees - left
