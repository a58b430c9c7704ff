"""The catalog as a whole: its meters, and what must hold between its parts."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from onerater.catalog.aggregations import AGGREGATIONS, Aggregation
from onerater.catalog.books import BookSettings
from onerater.catalog.fields import Key, Label
from onerater.catalog.items import addon_item, addon_of
from onerater.catalog.logo import Logo
from onerater.catalog.plans import Addon, Plan
from onerater.catalog.seller import Seller
from onerater.rating.fields import FrozenModel, lower_case
from onerater.rating.prices import UsagePrice
from onerater.rating.rates import DIMENSIONS_MAX, Dimension


class Meter(FrozenModel):
    aggregation: Annotated[Aggregation, BeforeValidator(lower_case)]
    name: Label | None = None
    unit: Label | None = None
    # Stripe's metered prices that stand for this meter: where one is used, we do not rate it.
    stripe_prices: tuple[Key, ...] = ()
    # The keys of its events' properties that rates may name.
    dimensions: tuple[Dimension, ...] = Field(default=(), max_length=DIMENSIONS_MAX)

    @property
    def is_level(self) -> bool:
        return AGGREGATIONS[self.aggregation].is_level

    def fault_in_rates(self, price: UsagePrice) -> str | None:
        """Says which of the price's rates names a key that is no dimension, if one does."""
        for number, rate in enumerate(price.rates, 1):
            for name in sorted(rate.where.keys() - self.dimensions):
                known = ", ".join(self.dimensions) or "none"
                return (
                    f"rates[{number}].where.{name}: the meter has no such dimension (it has "
                    f"{known}); correct the name or add it to the meter's dimensions"
                )
        return None


class Catalog(FrozenModel):
    seller: Seller
    meters: dict[Key, Meter] = Field(default_factory=dict)
    plans: dict[Key, Plan] = Field(default_factory=dict)
    addons: dict[Key, Addon] = Field(default_factory=dict)
    books: BookSettings | None = None
    _logo: Logo | None = None

    @property
    def logo_to_store(self) -> Logo | None:
        """The image that `seller.logo` names, where it was read with the catalog."""
        return self._logo

    def with_logo(self, logo: Logo | None) -> Self:
        catalog = self.model_copy()
        catalog._logo = logo
        return catalog

    def as_plans(self) -> dict[str, Plan]:
        """Returns the plans and the add-ons, by their names in the price book."""
        return self.plans | {addon_item(name): each.as_plan() for name, each in self.addons.items()}

    def sold(self) -> Iterator[tuple[str, Plan | Addon]]:
        """Yields each plan and add-on with its key in the file."""
        yield from ((f"plans.{name}", plan) for name, plan in self.plans.items())
        yield from ((f"addons.{name}", addon) for name, addon in self.addons.items())

    @model_validator(mode="after")
    def _a_feature_is_of_one_kind(self) -> Self:
        first: dict[str, tuple[str, type]] = {}
        for key, sold in self.sold():
            for name, value in sold.features.items():
                if (earlier := first.setdefault(name, (key, type(value))))[1] is not type(value):
                    raise ValueError(
                        f"{key}.features.{name}: give it the same kind of value as in "
                        f"{earlier[0]}: true or false, a whole number, or text"
                    )
        return self

    @model_validator(mode="after")
    def _no_plan_is_named_as_an_addon(self) -> Self:
        for name in self.plans:
            if addon_of(name) is not None:
                raise ValueError(f"plans.{name}: that name is kept for add-ons; choose another")
        return self

    @model_validator(mode="after")
    def _plans_price_known_meters(self) -> Self:
        for key, plan in self.sold():
            for meter_id in plan.usage:
                if meter_id not in self.meters:
                    raise ValueError(
                        f"{key}.usage.{meter_id}: there is no such meter; "
                        f"correct the name or add [meters.{meter_id}]"
                    )
        return self

    @model_validator(mode="after")
    def _rates_name_known_dimensions(self) -> Self:
        for key, prices in self._usage_prices():
            for meter_id, price in prices.items():
                if fault := self.meters[meter_id].fault_in_rates(price):
                    raise ValueError(f"{key}.usage.{meter_id}.{fault}")
        return self

    @model_validator(mode="after")
    def _a_stripe_price_has_one_meaning(self) -> Self:
        first_named: dict[str, str] = {}
        for key, price in self._stripe_prices():
            if price in first_named:
                raise ValueError(
                    f"{key}.stripe_prices: {price} is already named by {first_named[price]}; "
                    "name each Stripe price once"
                )
            first_named[price] = key
        return self

    def _usage_prices(self) -> Iterator[tuple[str, dict[str, UsagePrice]]]:
        for key, plan in self.sold():
            yield key, plan.usage
            for currency, prices in plan.currencies.items():
                yield f"{key}.currencies.{currency}", prices.usage

    def _stripe_prices(self) -> Iterator[tuple[str, str]]:
        for meter_id, meter in self.meters.items():
            yield from ((f"meters.{meter_id}", price) for price in meter.stripe_prices)
        for key, plan in self.sold():
            yield from ((key, price) for price in plan.stripe_prices)
