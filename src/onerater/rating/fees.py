"""What a number of seats or add-ons costs for a period, and what a discount takes off fees."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Self

from pydantic import Discriminator, Field, Tag, TypeAdapter, model_validator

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
_FEE_PRICE: TypeAdapter[FeePrice] = TypeAdapter(FeePrice)


class FeeDiscount(FrozenModel):
    """A percentage of the fees, or an amount for each whole period."""

    percent: Annotated[Number, Field(le=100)] | None = None
    amount: Number | None = None

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if (self.percent is None) == (self.amount is None):
            raise ValueError("give either percent or amount")
        return self


def parse_fee_price(stored: object) -> FeePrice:
    return Decimal(stored) if isinstance(stored, str) else _FEE_PRICE.validate_python(stored)


def fee_for(price: FeePrice | None, count: Decimal | int) -> Decimal:
    """Returns the unrounded cost of so many for a whole period."""
    if price is None or isinstance(price, Decimal):
        return EXACT.multiply(price or 0, count)
    return price.amount(Decimal(count))


def discount_on(
    fees: Fraction, discounts: Iterable[FeeDiscount], periods: Fraction | int = 1
) -> Fraction:
    """Returns what comes off the fees of so many periods. Each discount applies to what is left."""
    left = fees
    for each in discounts:
        off = (
            Fraction(each.amount) * periods
            if each.amount
            else left * Fraction(each.percent or 0) / 100
        )
        left -= min(off, left)
    return fees - left
