"""What a person asks for in a move, and what they are told."""

from datetime import date, datetime
from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, Field, model_validator

from onerater.billing.preview import InvoicePreview
from onerater.core.inputs import Id, Input
from onerater.moves.in_stripe.offers import Offer
from onerater.rating.raters import Rater
from onerater.subscriptions.views import SubscriptionView

DifferenceName = Literal[
    "add_on", "coupon", "agreed_price", "list_price", "tax", "billing_day",
    "interval", "schedule", "paused_collection", "arrears",
    "later_phases", "pause", "committed_term", "fees_in_arrears",
]  # fmt: skip
DIFFERENCES: tuple[DifferenceName, ...] = get_args(DifferenceName)


class MoveFromStripe(Input):
    accept: Annotated[list[DifferenceName], Field(max_length=len(DIFFERENCES))] = Field(
        default=[], description="The move is refused unless this names each of its differences."
    )


class StripeChoices(MoveFromStripe):
    price: Id | None = Field(
        default=None,
        description="By default the one of the plan's stripe_prices that equals what the customer "
        "pays, or else the first.",
    )
    tax_rates: Annotated[list[Id], Field(max_length=10)] = Field(
        default=[], description="Stripe's tax rates. By default, one that equals the customer's."
    )
    automatic_tax: bool = False
    no_tax: bool = False

    @property
    def keeps_our_tax(self) -> bool:
        return not (self.tax_rates or self.automatic_tax or self.no_tax)

    @model_validator(mode="after")
    def _has_one_kind_of_tax(self) -> Self:
        if bool(self.tax_rates) + self.automatic_tax + self.no_tax > 1:
            raise ValueError("choose one of tax_rates, automatic_tax and no_tax")
        return self


class CardCollection(StripeChoices):
    return_url: Annotated[str, Field(pattern=r"^https?://\S+$", max_length=2000)] | None = Field(
        default=None, description="Where Checkout sends the customer afterwards."
    )


class MoveToStripe(StripeChoices):
    payment_method: Id | None = Field(default=None, description="The Stripe customer's default.")


class BillLine(BaseModel):
    description: str
    quantity: int
    amount: str = Field(description="Before the discount, and without tax.")


class Bill(BaseModel):
    """What one period costs, apart from its usage."""

    rater: Rater
    currency: str
    lines: list[BillLine]
    discount: str
    tax: str
    total: str = Field(description="With tax.")
    months: int
    billing_day: int = Field(description="Of the month, in the subscription's time zone.")
    billing_dates: list[date] = Field(description="The next three.")


class MoveDifference(BaseModel):
    name: DifferenceName
    description: str
    is_accepted: bool = False

    def firm_figures(self, previewed_at: datetime) -> dict[str, object]:
        """Returns what confirming compares. Accepting follows the preview, so is left out."""
        return {self.name: self.description}


class Move(BaseModel):
    applied: bool
    to: Rater
    state: Literal["preview", "awaiting_card", "pending", "done", "called_off"]
    takes_effect_at: datetime = Field(description="The new rater first charges for seats then.")
    subscription: SubscriptionView
    before: Bill | None = Field(default=None, description="The next bill, if it did not move.")
    after: Bill | None = None
    differences: list[MoveDifference] = Field(
        default=[], description="What cannot be carried over."
    )
    credit_left_behind: str | None = Field(
        default=None, description="Credit with the old rater, which the new one will not use."
    )
    offer: Offer | None = None
    invoices: list[InvoicePreview] = Field(
        default=[], description="What is still ours to bill, and is billed as the move begins."
    )
    checkout_url: str | None = None
    checkout_expires_at: datetime | None = None
    problem: str | None = Field(default=None, description="Set until Stripe has done its part.")
