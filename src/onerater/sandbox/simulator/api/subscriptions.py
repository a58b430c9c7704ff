"""Creating, listing and cancelling subscriptions."""

from .. import collection, payments, renewals, statuses
from ..errors import Refusal, missing_parameter, no_payment_method, payment_failed
from ..records import (
    Customer,
    Invoice,
    Json,
    Line,
    Subscription,
    SubscriptionItem,
    rehearsal_of,
)
from ..routing import (
    PAGING,
    Call,
    Page,
    page,
    retrievable,
    route,
    within,
)
from ..subscription_lines import charge_lines
from ..timeline import DAY, anchor_on_day, boundary, cycle_containing
from ..world import World
from . import terms

PREBILLED_PERIODS_MAX = 12
ANCHOR_CONFIG = "billing_cycle_anchor_config{day_of_month! month hour minute second}"

retrievable("/v1/subscriptions", "subscription")


@route(
    "POST /v1/subscriptions",
    f"""{terms.SHARED_PARAMETERS} {ANCHOR_CONFIG} customer! items![{terms.ITEM_PARAMETERS}] currency
    backdate_start_date billing_cycle_anchor billing_mode{{type!}} trial_period_days
    billing_schedules[bill_until!{{type! timestamp duration{{interval! interval_count}}}}]""",
)
def create_subscription(call: Call) -> Subscription:
    world, params = call.world, call.params
    subscription = unsaved_subscription(world, world.get(Customer, params["customer"]), params)
    customer, now = subscription.customer, subscription.created
    lines = first_lines(world, subscription, params.get("proration_behavior") != "none")
    lines += _prebilled_lines(world, subscription, params.get("billing_schedules") or [])
    behavior = params.get("payment_behavior") or "allow_incomplete"
    on_session = not params.get("off_session")
    if behavior == "pending_if_incomplete":
        raise Refusal("pending_if_incomplete is only for updates.", param="payment_behavior")
    if lines and needs_payment(renewals.rehearse_invoice(world, subscription, lines, now)):
        if behavior != "default_incomplete" and not payments.method_for(world, subscription):
            raise no_payment_method()
        if behavior == "default_incomplete" or fails_at_once(world, subscription, params):
            subscription.status = "incomplete"
            expiry = now + renewals.UNPAID_SECONDS_MAX
            customer.timeline.schedule(expiry, renewals.expire_if_incomplete, world, subscription)
    invoice = store(world, subscription, lines)
    if invoice:
        charge = behavior != "default_incomplete"
        renewals.release(world, invoice, at_once=True, charge=charge, on_session=on_session)
    if subscription["pending_invoice_item_interval"]:
        renewals.schedule_pending_items(world, subscription)
    return subscription


def store(world: World, subscription: Subscription, lines: list[Line]) -> Invoice | None:
    """Store and announce a new subscription. The caller releases its first invoice."""
    customer, now, invoice = subscription.customer, subscription.created, None
    world.add(subscription, customer.id, customer.timeline.test_clock)
    customer.currency = customer.currency or subscription.currency
    if lines or subscription.status == "trialing":
        reason = "subscription_create"
        invoice = renewals.raise_invoice(world, subscription, reason, lines, (now, now))
    world.emit("customer.subscription.created", subscription)
    renewals.schedule_renewal(world, subscription)
    return invoice


def new_subscription(
    world: World, customer: Customer, items: tuple[SubscriptionItem, ...], params: Json
) -> Subscription:
    """Make a subscription that has no settings or period yet."""
    now = customer.timeline.now
    start = params.get("backdate_start_date") or now
    if start > now:
        raise Refusal("backdate_start_date must be in the past.", param="backdate_start_date")
    return Subscription(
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


def unsaved_subscription(world: World, customer: Customer, params: Json) -> Subscription:
    items = tuple(terms.new_item(world, customer, item) for item in params["items"])
    if not items:
        raise missing_parameter("items")
    subscription, now = new_subscription(world, customer, items, params), customer.timeline.now
    for other in world.filed("subscription", customer.id):
        if not other.ended and other.currency != subscription.currency:
            raise Refusal(
                "You cannot combine currencies on a single customer. This customer has an "
                f"active subscription with currency {other.currency}."
            )
    terms.apply_shared(world, subscription, params)
    trial_end = params.get("trial_end")
    if params.get("trial_period_days"):
        trial_end = now + params["trial_period_days"] * DAY
    if trial_end not in (None, "now"):
        terms.start_trial(subscription, trial_end)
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
    terms.apply_cancellation(subscription, params, renewals.period_end_from(subscription, now))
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
    """Return lines for each period up to the present one.

    Without `prorate`, only a whole period's.
    """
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


def _prebilled_lines(world: World, subscription: Subscription, schedules: list[Json]) -> list[Line]:
    """Return lines for the later periods that `billing_schedules` asks to bill now."""
    if not schedules:
        return []
    bill_until = schedules[0]["bill_until"]
    until = bill_until.get("timestamp") or 0
    if duration := bill_until.get("duration"):
        until = boundary(subscription.created, terms.interval_of(duration), 1)
    latest = boundary(subscription.created, subscription.interval, PREBILLED_PERIODS_MAX)
    if subscription.status != "active" or not subscription.period_end <= until <= latest:
        raise Refusal("Prebilling takes 1 to 12 periods, and no trial.", param="billing_schedules")
    ahead, lines = rehearsal_of(subscription), []
    while ahead.period_end < min(until, ahead.cancel_at or until):
        renewals.begin_period(ahead, ahead.period_end)
        lines += charge_lines(world, ahead, ahead.period_start, ahead.period_end)
    subscription.prebilled_until = ahead.period_end
    shown = {"duration": None, "timestamp": None, **bill_until, "computed_timestamp": until}
    subscription.update(billing_schedules=[{"applies_to": None, "bill_until": shown, "key": "all"}])
    return lines


def needs_payment(rehearsed: Invoice) -> bool:
    return rehearsed.charges_card and collection.chargeable(rehearsed) > 0


def fails_at_once(world: World, subscription: Subscription, params: Json) -> bool:
    """Say whether a charge within this request would fail.

    `error_if_incomplete` then refuses it.
    """
    method = payments.method_for(world, subscription)
    outcome = payments.outcome_of(subscription, method, not params.get("off_session"))
    fails = outcome in ("failed", "requires_action")
    if fails and params.get("payment_behavior") == "error_if_incomplete":
        raise payment_failed(outcome) if method else no_payment_method()
    return fails


@route(
    "DELETE /v1/subscriptions/{id}", "invoice_now prorate cancellation_details{comment feedback}"
)
def cancel_subscription(call: Call) -> Subscription:
    world, params = call.world, call.params
    subscription = world.get(Subscription, call.id)
    renewals.catch_up(world, subscription)
    if subscription.ended:
        raise Refusal(f"No such subscription: '{call.id}'", status=404, code="resource_missing")
    statuses.note_cancellation(subscription, **params.get("cancellation_details") or {})
    if subscription.status == "incomplete" and world.quirks.cancelled_incomplete_expires:
        renewals.expire_if_incomplete(world, subscription)
        if subscription.ended:
            return subscription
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
