"""A discount on fees as a coupon in Stripe, and back."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from onerater.languages.discounts import describe_discounts
from onerater.rating.fees import FeeDiscount
from onerater.rating.money import format_quantity, from_stripe, round_for_stripe, to_stripe
from onerater.stripe.client.gateway import Caller, Json, StripeRefusedError, if_offered
from onerater.stripe.handover.usage_invoice_coupons import running_coupons
from onerater.stripe.payloads.fields import dig

_PERCENT_PLACES_MAX = 2


def fits_a_coupon(discount: FeeDiscount, currency: str) -> bool:
    if discount.amount:
        return round_for_stripe(discount.amount, currency) == discount.amount
    return (
        bool(discount.percent)
        and round(discount.percent or 0, _PERCENT_PLACES_MAX) == discount.percent
    )


def make_coupons(stripe: Caller, discounts: Sequence[FeeDiscount], currency: str) -> list[Json]:
    """Finds or makes a lasting coupon for each, and returns them as `discounts`."""
    return [
        {"coupon": _make_coupon(stripe, place, discount, currency)}
        for place, discount in enumerate(discounts, 1)
    ]


def lasting_discounts(stripe: Caller, subscription: Json, at: datetime) -> tuple[FeeDiscount, ...]:
    """Returns the coupons that come off all its fees for ever, if the key may read them."""
    currency = subscription["currency"]
    with if_offered():
        return tuple(
            FeeDiscount(amount=from_stripe(coupon["amount_off"], currency))
            if coupon["amount_off"]
            else FeeDiscount(percent=Decimal(str(coupon["percent_off"])))
            for coupon in running_coupons(stripe, subscription, at)
            if coupon.get("duration") == "forever" and not dig(coupon, "applies_to", "products")
            if not coupon["amount_off"] or coupon["currency"] == currency
        )
    return ()


def _make_coupon(stripe: Caller, place: int, discount: FeeDiscount, currency: str) -> str:
    """Its id has its place, since Stripe applies one coupon only once."""
    percent = format_quantity(discount.percent or Decimal(0))
    terms: Json = {"percent_off": percent}
    id = f"onerater-{place}-{percent.replace('.', '_')}-percent"
    if discount.amount:
        terms = {"amount_off": to_stripe(discount.amount, currency), "currency": currency.lower()}
        id = f"onerater-{place}-{terms['amount_off']}-{terms['currency']}"
    try:
        stripe.get("/v1/coupons/{id}", id)
    except StripeRefusedError:
        name = describe_discounts([discount], currency)
        stripe.post("/v1/coupons", id=id, name=name, duration="forever", **terms)
    return id
