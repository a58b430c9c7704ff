"""What a person asks for in a move, and what they are told."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from onerater.inputs import Id, Input
from onerater.invoicing.preview import InvoicePreview
from onerater.stripe.offers import Offer
from onerater.subscriptions.views import SubscriptionView


class StripeTerms(Input):
    price: Id | None = Field(default=None, description="The first of the plan's stripe_prices.")
    tax_rates: Annotated[list[Id], Field(max_length=10)] = Field(
        default=[], description="Stripe's tax rates. Stripe alone taxes its invoices."
    )
    automatic_tax: bool = False


class CardCollection(StripeTerms):
    return_url: Annotated[str, Field(pattern=r"^https?://\S+$", max_length=2000)] | None = Field(
        default=None, description="Where Checkout sends the customer afterwards."
    )


class MoveToStripe(StripeTerms):
    payment_method: Id | None = Field(default=None, description="The Stripe customer's default.")


class Move(BaseModel):
    applied: bool
    to: Literal["stripe", "onerater"]
    state: Literal["preview", "awaiting_card", "pending", "done"]
    takes_effect_at: datetime = Field(description="The new rater first charges for seats then.")
    subscription: SubscriptionView
    offer: Offer | None = None
    invoices: list[InvoicePreview] = Field(
        default=[], description="What is still ours to bill, and is billed as the move begins."
    )
    checkout_url: str | None = None
    checkout_expires_at: datetime | None = None
    problem: str | None = None
