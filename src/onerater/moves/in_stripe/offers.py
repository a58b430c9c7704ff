"""Which of Stripe's prices a subscription would move to, checked before we stop billing."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from onerater.errors import RefusedError
from onerater.rating.money import format_money, from_stripe
from onerater.stripe.client.session import Session
from onerater.stripe.payloads.fields import dig
from onerater.stripe.payloads.subscriptions import interval_months


class Offer(BaseModel):
    price: str
    seats: int
    currency: str
    seat_price: str | None = Field(description="Stripe's, before tax; null if it is tiered.")


def choose_offer(
    session: Session,
    price_ids: Sequence[str],
    currency: str,
    months: int,
    seats: int,
    seat_price: str | None,
) -> Offer:
    """Returns the first of the prices that is `seat_price`, or else the first that can be used."""
    usable, refusals = [], []
    for price_id in price_ids:
        try:
            usable.append(_read_offer(session, price_id, currency, months, seats))
        except RefusedError as refusal:
            refusals.append(refusal)
            continue
        if usable[-1].seat_price == seat_price:
            return usable[-1]
    if not usable:
        raise refusals[0]
    return usable[0]


def _read_offer(session: Session, price_id: str, currency: str, months: int, seats: int) -> Offer:
    price = session.find("/v1/prices/{id}", price_id)
    if price is None or not price["active"]:
        raise RefusedError(
            f"Stripe has no active price {price_id}; check the plan's stripe_prices."
        )
    amounts = price
    if price["currency"].upper() != currency:
        options = session.get("/v1/prices/{id}", price_id, expand=["currency_options"])
        amounts = dig(options, "currency_options", currency.lower())
    if amounts is None or interval_months(price) != months:
        raise RefusedError(f"Stripe's {price_id} does not have the plan's currency and interval.")
    if dig(price, "recurring", "usage_type") == "metered":
        raise RefusedError(f"Stripe's {price_id} is metered; seats need a licensed price.")
    seat_price = None
    if (minor_units := amounts.get("unit_amount")) is not None:
        seat_price = format_money(from_stripe(minor_units, currency), currency)
    return Offer(price=price_id, seats=seats, currency=currency, seat_price=seat_price)
