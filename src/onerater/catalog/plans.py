"""What is sold, and at which prices: plans and add-ons."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    StrictBool,
    StrictInt,
    model_validator,
)

from onerater.catalog.fields import Currency, Days, Key, Label
from onerater.rating.fees import FeePrice
from onerater.rating.fields import FrozenModel, Number, lower_case
from onerater.rating.prices import UsagePrice

Interval = Literal["month", "quarter", "year"]

_MONTHS: dict[Interval, int] = {"month": 1, "quarter": 3, "year": 12}
_Interval = Annotated[Interval, BeforeValidator(lower_case)]
Feature = StrictBool | StrictInt | Label


class PrepaidTerms(FrozenModel):
    amount: Annotated[Number, Field(gt=0, lt=10**12)] = Field(
        description="Granted each usage period."
    )
    roll_over: StrictBool = Field(default=False, description="What is left outlives its period.")


class PlanPrices(FrozenModel):
    """What a plan costs in a further currency."""

    base_price: Number | None = None
    seat_price: FeePrice | None = None
    usage: dict[Key, UsagePrice] = Field(default_factory=dict)
    prepaid: PrepaidTerms | None = None


class Plan(FrozenModel):
    name: Label | None = None
    currency: Currency
    interval: _Interval
    usage_interval: _Interval | None = None
    # Used only when we bill the subscription. Without one, we raise no seat line.
    seat_price: FeePrice | None = None
    # For each period, whatever the seats.
    base_price: Number | None = None
    features: dict[Key, Feature] = Field(default_factory=dict)
    trial_days: Days = 0
    stripe_prices: tuple[Key, ...] = ()
    discountable: bool = False
    usage: dict[Key, UsagePrice] = Field(default_factory=dict)
    prepaid: PrepaidTerms | None = None
    # On a change to this plan: whether it prices only later usage, or the whole running period.
    on_plan_change: Annotated[Literal["split", "reprice"], BeforeValidator(lower_case)] = "split"
    currencies: dict[Currency, PlanPrices] = Field(default_factory=dict)

    def in_currency(self, currency: str) -> "Plan | None":
        """Returns the plan with its prices in that currency, or None if it is not sold in it."""
        if currency == self.currency:
            return self
        if (prices := self.currencies.get(currency)) is None:
            return None
        return self.model_copy(update={**dict(prices), "currency": currency, "currencies": {}})

    @property
    def months(self) -> int:
        return _MONTHS[self.interval]

    @property
    def usage_months(self) -> int:
        return _MONTHS[self.usage_interval or self.interval]

    @property
    def can_be_billed_by_us(self) -> bool:
        """Whether there is anything to bill when the subscription is ours, not Stripe's."""
        return self.seat_price is not None or self.base_price is not None or bool(self.usage)

    @model_validator(mode="after")
    def _is_billable(self) -> Self:
        if self.usage_months > self.months:
            raise ValueError("usage_interval must not be longer than interval")
        if not self.can_be_billed_by_us and not self.stripe_prices:
            raise ValueError("nothing is priced; add seat_price, usage or stripe_prices")
        return self

    @model_validator(mode="after")
    def _prices_the_same_things_in_each_currency(self) -> Self:
        _check_currencies(self, "plan", "seat_price", "base_price", "prepaid")
        return self


class AddonPrices(FrozenModel):
    """What an add-on costs in a further currency."""

    price: FeePrice | None = None
    usage: dict[Key, UsagePrice] = Field(default_factory=dict)


class Addon(FrozenModel):
    """Something sold beside any plan of the same interval."""

    name: Label | None = None
    currency: Currency
    interval: _Interval
    price: FeePrice | None = None
    usage: dict[Key, UsagePrice] = Field(default_factory=dict)
    stripe_prices: tuple[Key, ...] = ()
    features: dict[Key, Feature] = Field(default_factory=dict)
    currencies: dict[Currency, AddonPrices] = Field(default_factory=dict)

    def as_plan(self) -> Plan:
        """Returns it as a plan whose seats are the add-ons, which is how it is priced."""
        currencies = {
            currency: PlanPrices(seat_price=prices.price, usage=prices.usage)
            for currency, prices in self.currencies.items()
        }
        shared = {key: value for key, value in self if key not in ("price", "currencies")}
        return Plan(**shared, seat_price=self.price, currencies=currencies)

    @model_validator(mode="after")
    def _is_billable(self) -> Self:
        if self.price is None and not self.usage and not self.stripe_prices:
            raise ValueError("nothing is priced; add price, usage or stripe_prices")
        _check_currencies(self, "add-on", "price")
        return self


def _check_currencies(sold: Plan | Addon, noun: str, *fees: str) -> None:
    for currency, prices in sold.currencies.items():
        if currency == sold.currency:
            raise ValueError(f"currencies.{currency} repeats the {noun}'s own currency")
        unmatched = [f"usage.{name}" for name in sorted(sold.usage.keys() ^ prices.usage)]
        unmatched += [
            fee for fee in fees if (getattr(sold, fee) is None) != (getattr(prices, fee) is None)
        ]
        if unmatched:
            raise ValueError(
                f"price {', '.join(unmatched)} in both {sold.currency} and "
                f"currencies.{currency}, or in neither"
            )
