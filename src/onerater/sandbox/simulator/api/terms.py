"""The parameters that creating, updating, previewing and scheduling a subscription share."""

from .. import discounts, pricing, statuses, tax
from ..common_shapes import SUBSCRIPTION_SETTINGS
from ..errors import Refusal
from ..records import (
    Customer,
    Json,
    Plain,
    Subscription,
    SubscriptionItem,
)
from ..routing import (
    merge_metadata,
    set_fields,
)
from ..timeline import Interval
from ..world import World
from . import settings
from .prices import inline_price

ITEM_PARAMETERS = f"""price quantity metadata tax_rates[] {discounts.PARAMETER}
    price_data{{currency! product! recurring!{{interval! interval_count}} tax_behavior unit_amount
    unit_amount_decimal}}"""
SHARED_PARAMETERS = f"""{settings.PARAMETERS} application_fee_percent cancel_at
    cancel_at_period_end off_session payment_behavior proration_behavior trial_end
    invoice_settings{{account_tax_ids[] {settings.CUSTOM_FIELDS} description footer
    issuer{{type! account}}}}
    payment_settings{{payment_method_types[] save_default_payment_method payment_method_options{{
    {settings.PAYMENT_METHOD_OPTIONS} card{{network request_three_d_secure}}}}}}
    billing_thresholds{{amount_gte}} pending_invoice_item_interval{{interval! interval_count}}
    transfer_data{{destination! amount_percent}}
    trial_settings{{end_behavior!{{missing_payment_method!}}}}"""


def interval_of(duration: Json) -> Interval:
    return duration["interval"], duration.get("interval_count") or 1


def new_item(world: World, customer: Customer, params: Json) -> SubscriptionItem:
    now, price = customer.timeline.now, item_price(world, params)
    item = SubscriptionItem(id=world.new_id("si"), created=now, price=price, quantity=1)
    change_item(world, customer, item, params)
    return item


def item_price(world: World, params: Json) -> Plain:
    if bool(params.get("price")) == bool(params.get("price_data")):
        raise Refusal("An item needs either a price or price_data.", param="items")
    if params.get("price_data"):
        return inline_price(world, params["price_data"])
    return recurring_price(world, params["price"])


def recurring_price(world: World, price_id: str) -> Plain:
    price = world.plain("price", price_id)
    if not price["recurring"] or not price["active"]:
        raise Refusal(f"{price_id} is not an active, recurring price.", param="items")
    return price


def change_item(world: World, customer: Customer, item: SubscriptionItem, params: Json) -> None:
    if params.get("quantity") is not None:
        if item.metered or params["quantity"] < 0:
            raise Refusal("A quantity needs a licensed price, and cannot be negative.")
        item.quantity = params["quantity"]
    if "tax_rates" in params:
        item.tax_rates = settings.tax_rates(world, params["tax_rates"], item.tax_rates)
    if "discounts" in params:
        wanted = params["discounts"]
        item.discounts = discounts.redeem(world, customer, None, wanted, subscription_item=item.id)
    if "metadata" in params:
        item.metadata = merge_metadata(item.metadata, params["metadata"])


def apply_shared(world: World, subscription: Subscription, params: Json) -> None:
    items = subscription.items
    if len({item.price.id for item in items}) < len(items):
        raise Refusal("A subscription cannot have the same price on two items.", param="items")
    intervals = {item.interval for item in items}
    if not items or (len(intervals) > 1 and subscription.billing_mode == "classic"):
        raise Refusal("A subscription needs items, and in classic mode one interval.")
    settings.apply_settings(world, subscription, params)
    for item in items:
        option = pricing.option_of(item.price, subscription.currency)
        tax.refuse_unspecified(world, subscription, option["tax_behavior"])
        tax.refuse_own_rates(subscription, item.tax_rates)
    settings.check_display(world, params.get("invoice_settings") or {})
    settings.merge_settings(subscription, params, SUBSCRIPTION_SETTINGS)
    plain = ("application_fee_percent", "description", "metadata", "transfer_data")
    set_fields(
        subscription, params, (*plain, "billing_thresholds", "pending_invoice_item_interval")
    )
    if trial_settings := params.get("trial_settings"):
        behavior = trial_settings["end_behavior"]["missing_payment_method"]
        subscription.without_card_after_trial = behavior


def start_trial(subscription: Subscription, trial_end: int) -> None:
    now = subscription.timeline.now
    if trial_end <= now:
        raise Refusal("Invalid timestamp: trial_end must be in the future.", param="trial_end")
    if subscription.status != "trialing":
        # In classic billing mode a later trial keeps the first one's start.
        first = subscription.trial_start if subscription.billing_mode == "classic" else None
        subscription.status, subscription.trial_start = "trialing", first or now
    subscription.trial_end = subscription.anchor = trial_end


def apply_cancellation(subscription: Subscription, params: Json, period_end: int) -> None:
    now = subscription.timeline.now
    if "cancel_at" in params:
        at = period_end if isinstance(params["cancel_at"], str) else params["cancel_at"]
        if at is not None and at <= now:
            raise Refusal("Invalid timestamp: cancel_at must be in the future.", param="cancel_at")
        subscription.cancel_at, subscription.cancel_at_period_end = at, False
    elif params.get("cancel_at_period_end"):
        subscription.cancel_at, subscription.cancel_at_period_end = period_end, True
    elif "cancel_at_period_end" in params and subscription.cancel_at_period_end:
        subscription.cancel_at, subscription.cancel_at_period_end = None, False
    else:
        return
    subscription.canceled_at = now if subscription.cancel_at else None
    reason = "cancellation_requested" if subscription.cancel_at else None
    statuses.note_cancellation(subscription, reason=reason)
