"""The discounts that a renewal would give usage, for a usage-only invoice."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from onerater.errors import RefusedError
from onerater.stripe.client.gateway import Caller, Json, StripeRefusedError
from onerater.stripe.payloads.fields import dig, id_of, to_time


def discounts_like_renewals(stripe: Caller, subscription: Json, due_at: datetime) -> list[Json]:
    """Returns the lasting percentages. An amount off, or a coupon for once, would be doubled."""
    coupons = running_coupons(stripe, subscription, due_at)
    if any(coupon.get("deleted") for coupon in coupons):
        raise RefusedError("Its coupon was deleted, so only a renewal can give its discount.")
    lasting = [each for each in coupons if each["percent_off"] and each["duration"] != "once"]
    return [{"coupon": _twin(stripe, coupon)} for coupon in lasting]


def running_coupons(stripe: Caller, subscription: Json, at: datetime) -> list[Json]:
    """Returns the subscription's own coupons, or else its customer's."""
    discounts = _running(_own_discounts(stripe, subscription), at)
    discounts = discounts or _running(_customers_discounts(stripe, subscription), at)
    return [discount["source"]["coupon"] for discount in discounts]


def _own_discounts(stripe: Caller, subscription: Json) -> list[Json]:
    if not subscription.get("discounts"):
        return []
    return list(_with_coupons(stripe, "/v1/subscriptions/{id}", subscription["id"], "discounts"))


def _customers_discounts(stripe: Caller, subscription: Json) -> list[Json]:
    path, id = "/v1/customers/{id}", id_of(subscription["customer"])
    return (
        [_with_coupons(stripe, path, id, "discount")]
        if stripe.get(path, id).get("discount")
        else []
    )


def _with_coupons(stripe: Caller, path: str, id: str, field: str) -> Any:
    # Asked first, so that a key's refusal names coupons and not the object that they are on.
    stripe.get("/v1/coupons", limit=1)
    return stripe.get(path, id, expand=[f"{field}.source.coupon.applies_to"])[field]


def _running(discounts: list[Json], at: datetime) -> list[Json]:
    return [each for each in discounts if each and (not each["end"] or to_time(each["end"]) > at)]


def _twin(stripe: Caller, coupon: Json) -> str:
    """Finds or makes a copy of the coupon, which may itself expire or run out of redemptions."""
    id = f"onerater-{coupon['id']}-{coupon['created']}"
    with suppress(StripeRefusedError):
        return str(stripe.get("/v1/coupons/{id}", id)["id"])
    stripe.post(
        "/v1/coupons",
        id=id,
        name=coupon["name"],
        percent_off=coupon["percent_off"],
        duration="once",
        applies_to={"products": dig(coupon, "applies_to", "products")},
    )
    return id
