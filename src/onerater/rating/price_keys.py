"""The keys that an agreement or a contract changes of a usage price."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from onerater.errors import InvalidInputError
from onerater.rating.fields import FrozenModel, Number, lower_case
from onerater.rating.prices import TIERS_MAX, Rates, Tier, UsagePrice, parse_usage_price

# The keys that mean the same in every model, and so outlast a change of model.
KEYS_OF_ANY_MODEL = frozenset(("included", "included_per_seat", "rates"))


class PriceKeys(FrozenModel):
    """Some of a usage price's keys."""

    model: Annotated[
        Literal["unit", "package", "graduated", "volume"] | None, BeforeValidator(lower_case)
    ] = None
    included: Number | None = None
    included_per_seat: Number | None = None
    price: Number | None = None
    size: Number | None = None
    tiers: tuple[Tier, ...] | None = Field(default=None, max_length=TIERS_MAX)
    rates: Rates | None = Field(default=None, description="They replace the whole list.")

    @model_validator(mode="after")
    def _names_a_key(self) -> Self:
        if not self.named():
            raise ValueError(f"name at least one of {', '.join(type(self).model_fields)}")
        return self

    def named(self) -> dict[str, Any]:
        return {key: value for key, value in self if value is not None}

    def laid_over(self, price: UsagePrice) -> UsagePrice:
        """The price with these keys changed. Another model keeps only allowances and rates."""
        named = self.named()
        if self.model not in (None, price.model):
            return parse_usage_price(keys_of_any_model(price) | named)
        if foreign := sorted(named.keys() - type(price).model_fields.keys()):
            raise InvalidInputError(
                f"The price is of the model {price.model}, which has no {foreign[0]}: "
                "name the model that is meant."
            )
        return parse_usage_price(dict(price) | named)


def keys_of_any_model(price: UsagePrice) -> dict[str, Any]:
    return {key: getattr(price, key) for key in KEYS_OF_ANY_MODEL}
