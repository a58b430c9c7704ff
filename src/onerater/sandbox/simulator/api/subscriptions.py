"""Creating, listing and cancelling subscriptions."""

from .. import collection, discounts, payments, pricing, renewals, tax
from ..common_shapes import SUBSCRIPTION_SETTINGS
from ..errors import Refusal, card_declined, missing_parameter, no_payment_method
from ..records import Customer, Json, Line, Plain, Subscription, SubscriptionItem
from ..routing import (
    PAGING,
    Call,
    Page,
    merge_metadata,
    page,
    retrievable,
    route,
    set_fields,
    within,
)
from ..subscription_lines import charge_lines
from ..timeline import DAY, HOUR, anchor_on_day, boundary, cycle_containing
from ..world import World
from . import settings
from .prices import inline_price

INCOMPLETE_SECONDS = 23 * HOUR
ITEM_PARAMETERS = f"""price quantity metadata tax_rates[] {discounts.PARAMETER}
    price_data{{currency! product! recurring!{{interval! interval_count}} tax_behavior unit_amount
    unit_amount_decimal}}"""
SHARED_PARAMETERS = f"""{settings.PARAMETERS} application_fee_percent cancel_at
    cancel_at_period_end off_session payment_behavior proration_behavior trial_end
    invoice_settings{{account_tax_ids[] {settings.CUSTOM_FIELDS} description footer
    issuer{{type! account}}}}
    payment_settings{{payment_method_types[] save_default_payment_method payment_method_options{{
    {settings.PAYMENT_METHOD_OPTIONS} card{{network request_three_d_secure}}}}}}
    transfer_data{{destination! amount_percent}}
    trial_settings{{end_behavior!{{missing_payment_method!}}}}"""
ANCHOR_CONFIG = "billing_cycle_anchor_config{day_of_month! month hour minute second}"

retrievable("/v1/subscriptions", "subscription")


@route(
    "POST /v1/subscriptions",
    f"""{SHARED_PARAMETERS} {ANCHOR_CONFIG} customer! items![{ITEM_PARAMETERS}] currency
    backdate_start_date billing_cycle_anchor billing_mode{{type!}} trial_period_days""",
)
def create_subscription(call: Call) -> Subscription:
    world, params = call.world, call.params
    subscription = unsaved_subscription(world, world.get(Customer, params["customer"]), params)
    customer, now = subscription.customer, subscription.created
    lines = first_lines(world, subscription, params.get("proration_behavior") != "none")
    behavior = params.get("payment_behavior") or "allow_incomplete"
    needs_payment = _needs_payment(world, subscription, lines)
    card = payments.card_for(world, subscription)
    if needs_payment and card is None and behavior != "default_incomplete":
        raise no_payment_method()
    if needs_payment and card and payments.declines(card) and behavior == "error_if_incomplete":
        raise card_declined()
    if needs_payment and (behavior == "default_incomplete" or (card and payments.declines(card))):
        subscription.status = "incomplete"
        expiry = now + INCOMPLETE_SECONDS
        customer.timeline.schedule(expiry, renewals.expire_if_incomplete, world, subscription)
    world.add(subscription, customer.id, customer.timeline.test_clock)
    customer.currency = customer.currency or subscription.currency
    invoice = None
    if lines or subscription.status == "trialing":
        invoice = renewals.raise_invoice(
            world, subscription, "subscription_create", lines, (now, now)
        )
    world.emit("customer.subscription.created", subscription)
    if invoice:
        renewals.release(world, invoice, at_once=True, charge=behavior != "default_incomplete")
    renewals.schedule_renewal(world, subscription)
    return subscription


def unsaved_subscription(world: World, customer: Customer, params: Json) -> Subscription:
    now = customer.timeline.now
    items = tuple(new_item(world, customer, item) for item in params["items"])
    if not items:
        raise missing_parameter("items")
    start = params.get("backdate_start_date") or now
    if start > now:
        raise Refusal("backdate_start_date must be in the past.", param="backdate_start_date")
    subscription = Subscription(
        id=world.new_id("sub"),
        created=now,
        customer=customer,
        currency=params.get("currency") or items[0].price["currency"],
        status="active",
        items=items,
        start_date=start,
        anchor=start,
        period_start=start,
        period_end=start,
        billing_mode=(params.get("billing_mode") or {}).get("type", "flexible"),
    )
    for other in world.filed("subscription", customer.id):
        if not other.ended and other.currency != subscription.currency:
            raise Refusal(
                "You cannot combine currencies on a single customer. This customer has an "
                f"active subscription with currency {other.currency}."
            )
    apply_shared(world, subscription, params)
    trial_end = params.get("trial_end")
    if params.get("trial_period_days"):
        trial_end = now + params["trial_period_days"] * DAY
    if trial_end not in (None, "now"):
        start_trial(subscription, trial_end)
    if anchor := params.get("billing_cycle_anchor"):
        earliest = subscription.trial_end or now
        if not earliest <= anchor <= boundary(earliest, subscription.interval, 1):
            raise Refusal(
                "billing_cycle_anchor must be in the future, and cannot be later than the next "
                "natural billing date.",
                param="billing_cycle_anchor",
            )
        subscription.anchor = anchor
    if config := params.get("billing_cycle_anchor_config"):
        if anchor or subscription.interval[0] not in ("month", "year"):
            raise Refusal("billing_cycle_anchor_config needs a monthly or yearly price, alone.")
        subscription.anchor = _configured_anchor(subscription, config)
    apply_cancellation(subscription, params, renewals.period_end_from(subscription, now))
    return subscription


def _configured_anchor(subscription: Subscription, config: Json) -> int:
    shown: Json = {
        name: config.get(name) for name in ("day_of_month", "month", "hour", "minute", "second")
    }
    subscription.update(billing_cycle_anchor_config=shown)
    earliest = subscription.trial_end or subscription.created
    anchor = anchor_on_day(earliest, subscription.interval, **shown)
    if anchor is None:
        raise Refusal("There is no such date.", param="billing_cycle_anchor_config")
    return anchor


def first_lines(world: World, subscription: Subscription, prorate: bool) -> list[Line]:
    """Lines for each period up to the present one. Without `prorate`, only a whole period's."""
    now, lines = subscription.created, []
    while subscription.period_end <= now:
        renewals.begin_period(subscription, subscription.period_end)
        lines += charge_lines(
            world, subscription, subscription.period_start, subscription.period_end
        )
    if prorate or subscription.status == "trialing":
        return lines
    cycle_start, _ = cycle_containing(subscription.anchor, subscription.interval, now)
    if now == (cycle_start if subscription["billing_cycle_anchor_config"] else subscription.anchor):
        return [line for line in lines if line.start == now]
    for item in subscription.items:
        item.billed = None
    return []


def _needs_payment(world: World, subscription: Subscription, lines: list[Line]) -> bool:
    if not lines or not subscription.charges_card:
        return False
    invoice = renewals.rehearse_invoice(world, subscription, lines, subscription.timeline.now)
    return collection.chargeable(invoice) > 0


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
    if len({item.interval for item in items}) != 1:
        raise Refusal("A subscription needs items, all with one interval.", param="items")
    settings.apply_settings(world, subscription, params)
    for item in items:
        option = pricing.option_of(item.price, subscription.currency)
        tax.refuse_unspecified(world, subscription, option["tax_behavior"])
        tax.refuse_own_rates(subscription, item.tax_rates)
    settings.check_display(world, params.get("invoice_settings") or {})
    settings.merge_settings(subscription, params, SUBSCRIPTION_SETTINGS)
    plain = ("application_fee_percent", "description", "metadata", "transfer_data")
    set_fields(subscription, params, plain)
    if trial_settings := params.get("trial_settings"):
        behavior = trial_settings["end_behavior"]["missing_payment_method"]
        subscription.without_card_after_trial = behavior


def start_trial(subscription: Subscription, trial_end: int) -> None:
    now = subscription.timeline.now
    if trial_end <= now:
        raise Refusal("Invalid timestamp: trial_end must be in the future.", param="trial_end")
    if subscription.status != "trialing":
        subscription.status, subscription.trial_start = "trialing", now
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


@route(
    "DELETE /v1/subscriptions/{id}", "invoice_now prorate cancellation_details{comment feedback}"
)
def cancel_subscription(call: Call) -> Subscription:
    world, params = call.world, call.params
    subscription = world.get(Subscription, call.id)
    renewals.catch_up(world, subscription)
    if subscription.ended:
        raise Refusal(f"No such subscription: '{call.id}'", status=404, code="resource_missing")
    set_fields(subscription, params, ("cancellation_details",))
    subscription.cancel_at = subscription.canceled_at = None
    subscription.cancel_at_period_end = False
    renewals.cancel(
        world,
        subscription,
        subscription.timeline.now,
        invoice_now=bool(params.get("invoice_now")),
        prorate=bool(params.get("prorate")),
    )
    return subscription


@route(
    "GET /v1/subscriptions",
    f"""{PAGING} collection_method created current_period_end current_period_start customer price
    status test_clock""",
)
def list_subscriptions(call: Call) -> Page:
    get = call.params.get
    status, price = get("status"), get("price")

    def has_status(subscription: Subscription) -> bool:
        if status is None:
            return subscription.status != "canceled"
        return subscription.ended if status == "ended" else status in ("all", subscription.status)

    def keep(subscription: Subscription) -> bool:
        return (
            has_status(subscription)
            and bool(get("customer") or subscription.timeline.test_clock == get("test_clock"))
            and get("collection_method") in (None, subscription.collection_method)
            and (not price or any(item.price.id == price for item in subscription.items))
            and within(subscription.period_start, get("current_period_start"))
            and within(subscription.period_end, get("current_period_end"))
        )

    return page(call, call.world.filed("subscription", get("customer") or get("test_clock")), keep)
