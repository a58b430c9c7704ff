"""The payment, tax and discount parameters that subscriptions and invoices share."""

from ..errors import Refusal
from ..records import Collectable, Customer, Discount, Invoice, Json, Plain
from ..timeline import boundary
from ..world import World

PARAMETERS = """automatic_tax{enabled! liability{type!}} collection_method days_until_due
    default_payment_method default_tax_rates[] description discounts[coupon discount] metadata"""


def apply_settings(world: World, record: Collectable, params: Json) -> None:
    """Change `record`, which is not yet stored or is a copy, since this may refuse half way."""
    if "default_payment_method" in params:
        method_id = params["default_payment_method"]
        record.default_payment_method = attached_method(world, record.customer, method_id)
    if "default_tax_rates" in params:
        record.default_tax_rates = tax_rates(world, params["default_tax_rates"])
    if params.get("automatic_tax"):
        record.automatic_tax = params["automatic_tax"]["enabled"]
    refuse_mixed_taxes(record, record.default_tax_rates)
    record.collection_method = params.get("collection_method") or record.collection_method
    record.days_until_due = params.get("days_until_due", record.days_until_due)
    if record.charges_card:
        if params.get("days_until_due") is not None or params.get("due_date"):
            raise Refusal("A due date needs collection_method=send_invoice.")
        record.days_until_due = None
    elif record.days_until_due is None and not (isinstance(record, Invoice) and record.due_date):
        raise Refusal("If collection_method is send_invoice, you must specify days_until_due.")
    if "discounts" in params:
        record.discounts = tuple(_discount(world, record, d) for d in params["discounts"] or ())


def refuse_mixed_taxes(record: Collectable, rates: tuple[Plain, ...]) -> None:
    if record.automatic_tax and rates:
        raise Refusal("Manual tax rates cannot be used together with automatic_tax.")


def tax_rates(world: World, identifiers: list[str] | None) -> tuple[Plain, ...]:
    return tuple(world.plain("tax_rate", identifier) for identifier in identifiers or ())


def attached_method(world: World, customer: Customer, method_id: str | None) -> str | None:
    if method_id and world.plain("payment_method", method_id)["customer"] != customer.id:
        raise Refusal(f"The customer does not have a payment method with the ID {method_id}.")
    return method_id


def _discount(world: World, record: Collectable, params: Json) -> Discount:
    if params.get("discount"):
        return world.get(Discount, params["discount"])
    coupon = world.plain("coupon", params.get("coupon") or "")
    if coupon["amount_off"] and coupon["currency"] != record.currency:
        raise Refusal(f"The coupon is in {coupon['currency']}, not {record.currency}.")
    now, months = record.timeline.now, coupon["duration_in_months"]
    discount = Discount(
        id=world.new_id("di"),
        created=now,
        coupon=coupon,
        end=boundary(now, ("month", months), 1) if months else None,
        fields={"customer": record.customer.id, record.kind: record.id},
    )
    return world.add(discount)
