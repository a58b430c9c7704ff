"""Redeeming coupons, and which discounts reach an invoice."""

from collections.abc import Iterable

from .errors import Refusal
from .records import Customer, Discount, Invoice, Json
from .timeline import boundary
from .world import World

PARAMETER = "discounts[coupon discount]"


def redeem(
    world: World, customer: Customer, currency: str | None, entries: list[Json] | None, **on: str
) -> tuple[Discount, ...]:
    """Make the discounts that a `discounts` parameter asks for; `on` names what they belong to."""
    return tuple(_discount(world, customer, currency, entry, on) for entry in entries or ())


def _discount(
    world: World, customer: Customer, currency: str | None, entry: Json, on: Json
) -> Discount:
    if entry.get("discount"):
        discount = world.get(Discount, entry["discount"])
        if discount["customer"] != customer.id:
            raise Refusal(f"{discount.id} belongs to another customer.", param="discounts")
        return discount
    coupon = world.plain("coupon", entry.get("coupon") or "")
    if coupon["amount_off"] and currency not in (None, coupon["currency"]):
        raise Refusal(f"The coupon is in {coupon['currency']}, not {currency}.")
    now, months = customer.timeline.now, coupon["duration_in_months"]
    owners = dict.fromkeys(("invoice", "invoice_item", "subscription", "subscription_item"))
    discount = Discount(
        id=world.new_id("di"),
        created=now,
        coupon=coupon,
        end=boundary(now, ("month", months), 1) if months else None,
        fields={**owners, "customer": customer.id, "promotion_code": None, **on},
    )
    return world.add(discount)


def running(discounts: Iterable[Discount | None], at: int) -> tuple[Discount, ...]:
    return tuple(d for d in discounts if d is not None and (d.end is None or d.end > at))


def lasting(discounts: Iterable[Discount | None], at: int) -> tuple[Discount, ...]:
    """Return those that are left once an invoice has used them."""
    return tuple(d for d in running(discounts, at) if d.coupon["duration"] != "once")


def use_up_customers(invoice: Invoice) -> None:
    customer = invoice.customer
    if customer.discount in invoice.discounts and not lasting([customer.discount], invoice.created):
        customer.discount = None
