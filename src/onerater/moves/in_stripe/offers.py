"""Which of Stripe's prices a subscription would move to, checked before we stop billing."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from pydantic import BaseModel, Field

from onerater.errors import RefusedError
from onerater.rating.money import from_stripe, round_for_stripe, to_stripe
from onerater.stripe.client.gateway import Caller, Json, StripeRefusedError
from onerater.stripe.client.session import Session
from onerater.stripe.payloads.fields import dig, id_of
from onerater.stripe.payloads.prices import made_price_id
from onerater.stripe.payloads.subscriptions import interval_months


class Offer(BaseModel):
    price: str
    seats: int
    currency: str
    seat_price: str | None = Field(description="Stripe's, before tax; null if it is tiered.")


class Price(NamedTuple):
    id: str
    currency: str
    # For each, before tax. None if it is tiered.
    amount: Decimal | None
    product: str
    recurring: Json
    # The move makes it, unless an earlier one has.
    is_ours: bool = False

    def for_preview(self) -> Json:
        """Returns it as an item's parameters, for a call that must make nothing."""
        if not self.is_ours:
            return {"price": self.id}
        terms = {"product": self.product, "recurring": self.recurring, "tax_behavior": "exclusive"}
        return {
            "price_data": terms | {"currency": self.currency.lower(), "unit_amount": _units(self)}
        }


def choose_price(
    session: Session, price_ids: Sequence[str], currency: str, months: int, amount: Decimal | None
) -> Price:
    """Returns the first of the prices that is `amount`, or else the first usable one."""
    usable, refusals = [], []
    for price_id in price_ids:
        try:
            usable.append(_read_price(session, price_id, currency, months))
        except RefusedError as refusal:
            refusals.append(refusal)
            continue
        if usable[-1].amount == amount:
            return usable[-1]
    if not usable:
        raise refusals[0]
    return usable[0]


def price_like(listed: Price, amount: Decimal | None, *, is_base_fee: bool = False) -> Price | None:
    """Returns a price of ours on the same product, or None if Stripe cannot charge the amount."""
    if amount is None or round_for_stripe(amount, listed.currency) != amount:
        return None
    terms = f"{to_stripe(amount, listed.currency)} {listed.currency}"
    id = made_price_id(listed.id, terms, is_base_fee=is_base_fee)
    return listed._replace(id=id, amount=amount, is_ours=True)


def make_price(stripe: Caller, price: Price) -> None:
    """Sees that Stripe has the price, active and net of tax. It is safe to repeat."""
    try:
        made = stripe.get("/v1/prices/{id}", price.id)
    except StripeRefusedError:
        # Only as a plan can a price be given its id.
        made = stripe.post(
            "/v1/plans",
            id=price.id,
            product=price.product,
            currency=price.currency.lower(),
            amount=_units(price),
            nickname="Agreed in onerater",
            **price.recurring,
        )
    if not (made["active"] and made.get("tax_behavior") == "exclusive"):
        stripe.post("/v1/prices/{id}", price.id, active=True, tax_behavior="exclusive")


def _units(price: Price) -> int:
    assert price.amount is not None, "a price of ours is for each"
    return to_stripe(price.amount, price.currency)


def _read_price(session: Session, price_id: str, currency: str, months: int) -> Price:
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
    minor_units = amounts.get("unit_amount")
    amount = None if minor_units is None else from_stripe(minor_units, currency)
    recurring = {key: price["recurring"][key] for key in ("interval", "interval_count")}
    return Price(price_id, currency, amount, id_of(price["product"]), recurring)
