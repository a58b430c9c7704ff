"""What Stripe would charge after a move, checked before we stop billing."""

from pydantic import BaseModel, Field

from onerater.catalog.model import Plan
from onerater.errors import RefusedError
from onerater.rating.money import format_money, from_stripe
from onerater.stripe.payloads import dig
from onerater.stripe.session import Session
from onerater.stripe.subscription_payloads import interval_months


class Offer(BaseModel):
    price: str
    seats: int
    currency: str
    seat_price: str | None = Field(description="Stripe's, before tax; null if it is tiered.")


def read_offer(session: Session, price_id: str, plan: Plan, seats: int) -> Offer:
    price = session.find("/v1/prices/{id}", price_id)
    if price is None or not price["active"]:
        raise RefusedError(
            f"Stripe has no active price {price_id}; check the plan's stripe_prices."
        )
    if (price["currency"].upper(), interval_months(price)) != (plan.currency, plan.months):
        raise RefusedError(f"Stripe's {price_id} does not have the plan's currency and interval.")
    if dig(price, "recurring", "usage_type") == "metered":
        raise RefusedError(f"Stripe's {price_id} is metered; seats need a licensed price.")
    seat_price = None
    if (minor_units := price.get("unit_amount")) is not None:
        seat_price = format_money(from_stripe(minor_units, plan.currency), plan.currency)
    return Offer(price=price_id, seats=seats, currency=plan.currency, seat_price=seat_price)


def card_on_file(session: Session, stripe_customer: str) -> bool:
    customer = session.get("/v1/customers/{id}", stripe_customer)
    return bool(
        dig(customer, "invoice_settings", "default_payment_method")
        or customer.get("default_source")
    )
