"""Usage prices. Each shows its arithmetic as steps, and its amount is their exact sum."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from decimal import Decimal, localcontext
from functools import cached_property, lru_cache
from itertools import pairwise
from operator import not_
from typing import Annotated, Any, Literal, NamedTuple, Self, cast

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from onerater.rating.fields import FrozenModel, Number, invalid_input, lower_case
from onerater.rating.money import EXACT, format_quantity
from onerater.rating.rates import NO_RATE, WhereField, rate_key, refuse_ties

_ZERO = Decimal(0)
TIERS_MAX = 100
_RATES_MAX = 1_000


class Step(NamedTuple):
    """One step of a price's arithmetic: amount = quantity x unit_price + flat.

    A package step counts packages, not units.
    """

    label: str
    quantity: Decimal
    unit_price: Decimal
    flat: Decimal
    amount: Decimal


def _step(label: str, quantity: Decimal, unit_price: Decimal, flat: Decimal = _ZERO) -> Step:
    return Step(label, quantity, unit_price, flat, quantity * unit_price + flat)


class _Price(FrozenModel):
    included: Number = _ZERO

    def amount(self, quantity: Decimal) -> Decimal:
        """Prices the quantity, unrounded: the caller rounds once, for the whole period."""
        with localcontext(EXACT):
            return sum([step.amount for step in self._steps(quantity)], _ZERO)

    def steps(self, quantity: Decimal) -> list[Step]:
        with localcontext(EXACT):
            return self._steps(quantity)

    def may_fall_after(self, quantity: Decimal) -> bool:
        """Tells whether some larger quantity costs less than this one."""
        return False

    def _steps(self, quantity: Decimal) -> list[Step]:
        """Breaks the price of a quantity into steps.

        The allowance comes off first. With nothing left, not even a flat fee is due.
        """
        steps = []
        if quantity > 0 and self.included:
            steps.append(_step("Included", min(quantity, self.included), _ZERO))
        if quantity > self.included:
            steps.extend(self._billable_steps(quantity - self.included))
        return steps

    @abstractmethod
    def _billable_steps(self, quantity: Decimal) -> Iterator[Step]: ...


class UnitPrice(_Price):
    model: Literal["unit"] = "unit"
    price: Number

    def _billable_steps(self, quantity: Decimal) -> Iterator[Step]:
        yield _step("Units", quantity, self.price)


class PackagePrice(_Price):
    """A started package is charged in full."""

    model: Literal["package"] = "package"
    size: Annotated[Number, Field(gt=0)]
    price: Number

    def _billable_steps(self, quantity: Decimal) -> Iterator[Step]:
        full, rest = divmod(quantity, self.size)
        label = f"Packages of {format_quantity(self.size, ',')}"
        yield _step(label, full + 1 if rest else full, self.price)


class Tier(FrozenModel):
    """`up_to` is inclusive and counts from the end of the allowance. The last tier has none."""

    up_to: Annotated[Number, Field(gt=0)] | None = None
    price: Number = _ZERO
    flat: Number = _ZERO

    @model_validator(mode="after")
    def _is_not_free_by_omission(self) -> Self:
        if not self.model_fields_set & {"price", "flat"}:
            raise ValueError('add a price or a flat fee; a free tier has price = "0"')
        return self


class _TieredPrice(_Price):
    tiers: tuple[Tier, ...] = Field(max_length=TIERS_MAX)

    @field_validator("tiers")
    @classmethod
    def _cover_every_quantity_once(cls, tiers: tuple[Tier, ...]) -> tuple[Tier, ...]:
        if not tiers or tiers[-1].up_to is not None:
            raise ValueError("end with a tier that has no up_to, so that any quantity has a price")
        limits = [tier.up_to for tier in tiers if tier.up_to is not None]
        if len(limits) != len(tiers) - 1:
            raise ValueError("give every tier but the last an up_to")
        if any(lower >= upper for lower, upper in pairwise(limits)):
            raise ValueError("each up_to must be greater than the one before")
        return tiers

    def _tiers_reached(self, quantity: Decimal) -> Iterator[tuple[str, Decimal, Tier]]:
        """Yields each tier that the quantity enters, with its label and the units in it."""
        floor = _ZERO
        for tier in self.tiers:
            label = _tier_label(floor, tier.up_to)
            if tier.up_to is None or quantity <= tier.up_to:
                yield label, quantity - floor, tier
                return
            yield label, tier.up_to - floor, tier
            floor = tier.up_to


@lru_cache(maxsize=1024)
def _tier_label(floor: Decimal, up_to: Decimal | None) -> str:
    if up_to is None:
        return f"Over {format_quantity(floor, ',')}" if floor else "Units"
    opening = f"Over {format_quantity(floor, ',')}, up" if floor else "Up"
    return f"{opening} to {format_quantity(up_to, ',')}"


class GraduatedPrice(_TieredPrice):
    """Each unit costs the price of the tier it falls in."""

    model: Literal["graduated"] = "graduated"

    def _billable_steps(self, quantity: Decimal) -> Iterator[Step]:
        for label, units, tier in self._tiers_reached(quantity):
            yield _step(label, units, tier.price, tier.flat)


class VolumePrice(_TieredPrice):
    """Every unit costs the price of the tier that the total falls in."""

    model: Literal["volume"] = "volume"

    def may_fall_after(self, quantity: Decimal) -> bool:
        amount = self.amount(quantity)
        return any(
            EXACT.fma(below.up_to, tier.price, tier.flat) < amount
            for below, tier in pairwise(self.tiers)
            if below.up_to and EXACT.add(below.up_to, self.included) >= quantity
        )

    def _billable_steps(self, quantity: Decimal) -> Iterator[Step]:
        *_, (label, _units, tier) = self._tiers_reached(quantity)
        yield _step(label, quantity, tier.price, tier.flat)


def _with_model_in_lower_case(data: object) -> object:
    if isinstance(data, Mapping) and "model" in data:
        return {**data, "model": lower_case(data["model"])}
    return data


class MeteredPrice(_Price):
    """A price for the quantity of a meter, or of one of its rates."""

    included_per_seat: Number = Field(default=_ZERO, exclude_if=not_)

    def for_seats(self, seats: int) -> Self:
        """Returns the price with the seats' allowance added to `included`."""
        if not self.included_per_seat:
            return self
        included = EXACT.fma(self.included_per_seat, seats, self.included)
        return self.model_copy(update={"included": included, "included_per_seat": _ZERO})

    def _steps(self, quantity: Decimal) -> list[Step]:
        assert not self.included_per_seat, "for_seats must come first"
        return super()._steps(quantity)


class _Rate(MeteredPrice):
    where: WhereField

    def __hash__(self) -> int:
        # Pydantic would hash every field, and `where` is a dict.
        return hash(self.as_price) ^ hash(self.key)

    @cached_property
    def key(self) -> str:
        return rate_key(self.where)

    @cached_property
    def as_price(self) -> "UsagePrice":
        return parse_usage_price(self.model_dump(exclude={"where"}))


class UnitRate(_Rate, UnitPrice): ...


class GraduatedRate(_Rate, GraduatedPrice): ...


class VolumeRate(_Rate, VolumePrice): ...


class PackageRate(_Rate, PackagePrice): ...


Rate = Annotated[
    UnitRate | GraduatedRate | VolumeRate | PackageRate,
    Field(discriminator="model"),
    BeforeValidator(_with_model_in_lower_case),
]


def _without_ties(rates: tuple[Rate, ...]) -> tuple[Rate, ...]:
    refuse_ties([rate.where for rate in rates])
    return rates


Rates = Annotated[tuple[Rate, ...], Field(max_length=_RATES_MAX), AfterValidator(_without_ties)]


class _Usage(MeteredPrice):
    """Its own keys price the events that match none of its rates."""

    rates: Rates = Field(default=(), exclude_if=not_)

    def by_rate(self) -> dict[str, "UsagePrice"]:
        """Returns the price of each rate by its key, and its own by the empty key."""
        own = cast("UsagePrice", self.model_copy(update={"rates": ()}))
        return {NO_RATE: own, **{r.key: r.as_price for r in self.rates}}


class UnitUsage(_Usage, UnitPrice): ...


class GraduatedUsage(_Usage, GraduatedPrice): ...


class VolumeUsage(_Usage, VolumePrice): ...


class PackageUsage(_Usage, PackagePrice): ...


UsagePrice = Annotated[
    UnitUsage | GraduatedUsage | VolumeUsage | PackageUsage,
    Field(discriminator="model"),
    BeforeValidator(_with_model_in_lower_case),
]
_USAGE_PRICE: TypeAdapter[UsagePrice] = TypeAdapter(UsagePrice)


def parse_usage_price(mapping: Mapping[str, Any]) -> UsagePrice:
    try:
        return _USAGE_PRICE.validate_python(mapping)
    except ValidationError as error:
        raise invalid_input("The price", error) from None
