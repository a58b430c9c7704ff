"""The catalog: who sells, what is metered, and what each plan costs."""

import re
from collections.abc import Callable, Iterator
from datetime import date
from functools import cache
from typing import Annotated, Literal, Self

import stdnum.bic
import stdnum.iban
import stdnum.vatin
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    StrictInt,
    field_validator,
    model_validator,
)
from stdnum.exceptions import ValidationError as IdentifierError

from onerater.catalog.aggregations import AGGREGATIONS, Aggregation
from onerater.catalog.items import addon_item, addon_of
from onerater.core.inputs import checked_by
from onerater.errors import InvalidInputError
from onerater.rating.countries import zones_of
from onerater.rating.fees import FeePrice
from onerater.rating.fields import FrozenModel, Number, lower_case
from onerater.rating.money import places
from onerater.rating.periods import check_zone
from onerater.rating.prices import UsagePrice
from onerater.rating.rates import DIMENSIONS_MAX, Dimension

TaxCategory = Literal["standard", "reverse_charge", "exempt", "out_of_scope"]
Interval = Literal["month", "quarter", "year"]

_MONTHS: dict[Interval, int] = {"month": 1, "quarter": 3, "year": 12}
# By name, and by the code that EN 16931 gives each.
_TAX_CATEGORIES: dict[str, TaxCategory] = {
    "standard": "standard",
    "s": "standard",
    "reversecharge": "reverse_charge",
    "ae": "reverse_charge",
    "exempt": "exempt",
    "e": "exempt",
    "outofscope": "out_of_scope",
    "o": "out_of_scope",
}
# Codes that CLDR lists beside countries and territories.
_NOT_COUNTRIES = {"EU", "EZ", "QO", "UN", "XA", "XB", "ZZ"}


def tax_category(text: str) -> TaxCategory:
    try:
        return _TAX_CATEGORIES[re.sub(r"[\s_-]", "", text).lower()]
    except KeyError:
        raise InvalidInputError(
            f"{text[:40]!r} is not a tax category: "
            "use standard, reverse_charge, exempt or out_of_scope."
        ) from None


def check_country(text: str) -> str:
    code = text.strip().upper()
    if code not in _countries():
        raise InvalidInputError(
            f"{text[:40]!r} is not a country: use a two-letter ISO 3166 code such as DE or GB."
        )
    return code


@cache
def _countries() -> set[str]:
    from babel import Locale  # Slow to import, and most commands never need it.

    return {code for code in map(str, Locale("en").territories) if code.isalpha()} - _NOT_COUNTRIES


def _currency(text: str) -> str:
    places(text)
    return text.upper()


def _identifier(validate: Callable[[str], str]) -> BeforeValidator:
    def check(text: str) -> str:
        try:
            return validate(text)
        except IdentifierError as error:
            raise InvalidInputError(f"{error} Copy it again, with its country letters.") from None

    return checked_by(check)


def _one_address(email: str) -> str:
    if not re.fullmatch(r"[^@\s,;<>]+@[^@\s,;<>]+", email):
        raise ValueError("write one address, as in billing@example.com")
    return email


def _printable(text: str) -> str:
    # Neither PostgreSQL nor an invoice's XML can contain these.
    if re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", text):
        raise ValueError("remove the control characters")
    return text


_Text = Annotated[str, Field(min_length=1, max_length=500), AfterValidator(_printable)]
_Id = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)]
_Days = Annotated[int, Field(strict=True, ge=0, le=3650)]
_Percent = Annotated[Number, Field(le=100)]
_Interval = Annotated[Interval, BeforeValidator(lower_case)]
Currency = Annotated[str, checked_by(_currency)]
Email = Annotated[_Text, AfterValidator(_one_address)]
TaxCategoryText = Annotated[TaxCategory, checked_by(tax_category)]
Feature = StrictBool | StrictInt | _Text


class Approval(FrozenModel):
    """Which of the sweep's invoices wait for a person. Amounts are with tax, by currency."""

    above: dict[Currency, Number] = Field(default_factory=dict)
    # Up or down, from the subscription's last invoice.
    change_percent: Number | None = None
    # A smaller change never waits.
    change_at_least: dict[Currency, Number] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        if self.change_percent is None and (self.change_at_least or not self.above):
            raise ValueError("add change_percent" + ("" if self.change_at_least else " or above"))
        return self


class Seller(FrozenModel):
    """The address and bank account are optional, as Stripe's invoices carry neither."""

    name: _Text
    street: _Text | None = None
    city: _Text | None = None
    postcode: _Text | None = None
    country: Annotated[str, checked_by(check_country)]
    # The zone of the days on documents and in reports; by default the country's.
    timezone: Annotated[str, checked_by(check_zone)] | None = None
    vat_id: Annotated[str, _identifier(stdnum.vatin.validate)] | None = None
    iban: Annotated[str, _identifier(stdnum.iban.validate)] | None = None
    bic: Annotated[str, _identifier(stdnum.bic.validate)] | None = None
    email: Email | None = None
    # No default: a rate is never guessed, not even zero.
    tax_percent: _Percent
    # Later rates, by the first day of each.
    tax_percent_from: dict[date, _Percent] = Field(default_factory=dict)
    tax_category: TaxCategoryText = "standard"
    tax_exemption_reason: _Text | None = None
    payment_terms_days: _Days = 14
    # Counted from the due date.
    reminder_days: tuple[_Days, ...] = (3, 10, 20)
    # How long our invoice for a boundary waits for late usage.
    usage_grace_hours: Annotated[int, Field(strict=True, ge=0, le=14 * 24)] | None = None
    approval: Approval | None = None

    @property
    def zone_to_choose(self) -> str | None:
        """Why `timezone` must be given, if it must and is not."""
        zones = zones_of(self.country)
        if self.timezone or len(zones) == 1:
            return None
        examples = " or ".join(f'"{zone}"' for zone in zones[:3] or ["Europe/Berlin"])
        return f"{self.country} has no single time zone; add the seller's, as in {examples}"

    @field_validator("reminder_days")
    @classmethod
    def _are_in_order(cls, days: tuple[int, ...]) -> tuple[int, ...]:
        if list(days) != sorted(set(days)):
            raise ValueError("list the days after the due date in rising order, as in [3, 10, 20]")
        return days

    @model_validator(mode="after")
    def _explains_its_exemption(self) -> Self:
        if self.tax_category == "exempt" and self.tax_exemption_reason is None:
            raise ValueError("add tax_exemption_reason; an exempt invoice must state one")
        return self


class Meter(FrozenModel):
    aggregation: Annotated[Aggregation, BeforeValidator(lower_case)]
    name: _Text | None = None
    unit: _Text | None = None
    # Stripe's metered prices that stand for this meter: where one is used, we do not rate it.
    stripe_prices: tuple[_Id, ...] = ()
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


class PrepaidTerms(FrozenModel):
    amount: Annotated[Number, Field(gt=0, lt=10**12)] = Field(
        description="Granted each usage period."
    )
    roll_over: StrictBool = Field(default=False, description="What is left outlives its period.")


class PlanPrices(FrozenModel):
    """What a plan costs in a further currency."""

    base_price: Number | None = None
    seat_price: FeePrice | None = None
    usage: dict[_Id, UsagePrice] = Field(default_factory=dict)
    prepaid: PrepaidTerms | None = None


class Plan(FrozenModel):
    name: _Text | None = None
    currency: Currency
    interval: _Interval
    usage_interval: _Interval | None = None
    # Used only when we bill the subscription. Without one, we raise no seat line.
    seat_price: FeePrice | None = None
    # For each period, whatever the seats.
    base_price: Number | None = None
    features: dict[_Id, Feature] = Field(default_factory=dict)
    trial_days: _Days = 0
    stripe_prices: tuple[_Id, ...] = ()
    discountable: bool = False
    usage: dict[_Id, UsagePrice] = Field(default_factory=dict)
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
    usage: dict[_Id, UsagePrice] = Field(default_factory=dict)


class Addon(FrozenModel):
    """Something sold beside any plan of the same interval."""

    name: _Text | None = None
    currency: Currency
    interval: _Interval
    price: FeePrice | None = None
    usage: dict[_Id, UsagePrice] = Field(default_factory=dict)
    stripe_prices: tuple[_Id, ...] = ()
    features: dict[_Id, Feature] = Field(default_factory=dict)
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


class Catalog(FrozenModel):
    seller: Seller
    meters: dict[_Id, Meter] = Field(default_factory=dict)
    plans: dict[_Id, Plan] = Field(default_factory=dict)
    addons: dict[_Id, Addon] = Field(default_factory=dict)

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
