"""A contract as it is written: in a file, a request or a form."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from onerater.catalog.fields import Currency
from onerater.catalog.plans import PrepaidTerms
from onerater.core.inputs import Id, Text, checked_by
from onerater.rating.fields import FrozenModel, Number, lower_case
from onerater.rating.periods import parse_time
from onerater.rating.price_keys import PriceKeys

SEATS_MAX = 10_000_000
PHASES_MAX = 200
_ITEMS_MAX = 100


def _readable_time(text: str) -> str:
    parse_time(text)
    return text


def _as_text(value: object) -> object:
    return value.isoformat() if isinstance(value, date) else value


# A date, or a time without an offset, is in the subscription's time zone.
Moment = Annotated[str, checked_by(_readable_time), BeforeValidator(_as_text)]
_Count = Annotated[int, Field(strict=True, ge=0, le=SEATS_MAX)]
_Days = Annotated[int, Field(strict=True, ge=0, le=3650)]
_Amount = Annotated[Number, Field(gt=0, lt=10**12)]
_Percent = Annotated[Number, Field(gt=0, le=100)]
_Flag = Annotated[bool, Field(strict=True)]


class DiscountTerms(FrozenModel):
    percent: _Percent | None = None
    amount: _Amount | None = Field(default=None, description="Off each period.")
    on: Annotated[Literal["fees", "usage", "all"], BeforeValidator(lower_case)]

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.percent is None) == (self.amount is None):
            raise ValueError("give either percent or amount")
        return self


class MinimumTerms(FrozenModel):
    amount: _Amount
    per: Annotated[Literal["period", "phase"], BeforeValidator(lower_case)] = "period"
    counts: Annotated[Literal["usage", "all"], BeforeValidator(lower_case)] = "usage"


class PhaseTerms(FrozenModel):
    """It inherits every key that it neither names nor clears from the phase before."""

    start: Moment
    clear: tuple[Id, ...] = Field(
        default=(),
        max_length=_ITEMS_MAX,
        description="Inherited keys that end here, as in minimum, seat_price or usage.sms.",
    )
    plan: Id | None = None
    seats: _Count | None = None
    seat_price: Number | None = None
    base_price: Number | None = None
    addons: Annotated[dict[Id, _Count], Field(max_length=_ITEMS_MAX)] | None = Field(
        default=None, description="How many of each. It replaces the inherited table."
    )
    addon_prices: Annotated[dict[Id, Number], Field(max_length=_ITEMS_MAX)] | None = None
    discounts: Annotated[tuple[DiscountTerms, ...], Field(max_length=10)] | None = None
    minimum: MinimumTerms | None = None
    prepaid: PrepaidTerms | None = None
    usage: dict[Id, PriceKeys] = Field(
        default_factory=dict,
        max_length=_ITEMS_MAX,
        description="By meter. It changes only the keys that it names.",
    )


class Renewal(FrozenModel):
    months: Annotated[int, Field(strict=True, ge=1, le=120)] = Field(
        default=12, description="The length of each further committed term."
    )
    uplift_percent: Annotated[Number, Field(le=100)] = Field(
        default=Decimal(0), description="Raises the contract's own prices and minimum each time."
    )
    notice_days: _Days = Field(default=0, description="Later notice ends only the next term.")


class Pause(FrozenModel):
    start: Moment
    end: Moment | None = None


class Contract(FrozenModel):
    subscription: Id
    customer: Id
    currency: Currency | None = Field(default=None, description="The plan's first, if left out.")
    po_number: Text | None = None
    trial_days: _Days | None = Field(default=None, description="None, whatever the plan offers.")
    billed_through: Moment | None = Field(
        default=None, description="The end of the last period whose fees were billed elsewhere."
    )
    usage_from: Moment | None = Field(default=None, description="Earlier events are never billed.")
    bill_on_first_of_month: _Flag = False
    fees_in_arrears: _Flag = False
    spend_threshold: _Amount | None = Field(
        default=None, description="Usage is invoiced early once it comes to this, net of tax."
    )
    committed_until: Moment | None = None
    renewal: Renewal | None = None
    pauses: tuple[Pause, ...] = Field(default=(), max_length=_ITEMS_MAX)
    phases: tuple[PhaseTerms, ...] = Field(max_length=PHASES_MAX)

    @model_validator(mode="after")
    def _has_a_phase(self) -> Self:
        if not self.phases:
            raise ValueError("phases: add at least one")
        return self

    def as_written(self) -> dict[str, Any]:
        """Returns the keys that were given, as JSON values."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)
