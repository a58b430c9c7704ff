"""Updating and resuming subscriptions."""

from copy import copy

from .. import renewals
from ..changes import Change, bill_change, plan_change
from ..errors import Refusal
from ..records import Json, Subscription, SubscriptionItem, adopt, rehearsal_of
from ..routing import Call, route, set_fields
from ..world import World
from . import subscriptions

_BILLING_PARAMETERS = {
    *("items", "billing_cycle_anchor", "trial_end", "cancel_at", "cancel_at_period_end"),
}


@route(
    "POST /v1/subscriptions/{id}",
    f"""{subscriptions.SHARED_PARAMETERS} billing_cycle_anchor{{type!}} proration_date
    items[id deleted {subscriptions.ITEM_PARAMETERS}] cancellation_details{{comment feedback}}
    pause_collection{{behavior! resumes_at}}""",
)
def update_subscription(call: Call) -> Subscription:
    world, params = call.world, call.params
    subscription = world.get(Subscription, call.id)
    renewals.catch_up(world, subscription)
    before = copy(subscription)
    changed, change = rehearse_update(world, subscription, params)
    adopt(subscription, changed)
    pause = subscription.pause_collection
    if pause and pause is not before.pause_collection and pause["resumes_at"]:
        resume = renewals.resume_collection
        subscription.timeline.schedule(pause["resumes_at"], resume, world, subscription, pause)
    invoice = bill_change(world, subscription, change) if change else None
    world.emit("customer.subscription.updated", subscription, before)
    if invoice:
        renewals.release(world, invoice, at_once=True)
    return subscription


def rehearse_update(
    world: World, before: Subscription, params: Json
) -> tuple[Subscription, Change | None]:
    """A copy as the parameters leave it, and what they bill if they bear on billing."""
    changes_billing = not _BILLING_PARAMETERS.isdisjoint(params)
    if before.ended and set(params) - {"metadata", "cancellation_details"}:
        raise Refusal("A canceled subscription can only update cancellation_details and metadata.")
    if changes_billing and before.status not in renewals.RUNNING:
        raise Refusal(f"The billing of a subscription that is {before.status} cannot be changed.")
    proration_date = params.get("proration_date") or before.timeline.now
    if changes_billing and not before.period_start <= proration_date < before.period_end:
        raise Refusal("proration_date must be within the current period.", param="proration_date")
    changed = rehearsal_of(before)
    restart = _apply_update(world, changed, params)
    if not changes_billing:
        return changed, None
    return changed, plan_change(
        world,
        changed,
        before,
        restart=restart,
        proration_behavior=params.get("proration_behavior") or "create_prorations",
        proration_date=proration_date,
    )


def _apply_update(world: World, subscription: Subscription, params: Json) -> bool:
    """Apply the parameters, and say whether they start a new period now."""
    for item_params in params.get("items") or ():
        subscription.items = _items_after(world, subscription, item_params)
    subscriptions.apply_shared(world, subscription, params)
    subscriptions.apply_cancellation(subscription, params, subscription.period_end)
    set_fields(subscription, params, ("cancellation_details",))
    if "pause_collection" in params:
        pause = params["pause_collection"]
        subscription.pause_collection = pause and {"resumes_at": None, **pause}
    trialing, trial_end = subscription.status == "trialing", params.get("trial_end")
    if trial_end == "now" and trialing:
        subscription.status, subscription.trial_end = "active", subscription.timeline.now
        return True
    if isinstance(trial_end, int):
        subscriptions.start_trial(subscription, trial_end)
        if subscription.cancel_at_period_end:
            subscription.cancel_at = trial_end
        return not trialing
    resets_anchor = _anchor_choice(params) == "now"
    if resets_anchor and trialing:
        raise Refusal("The anchor cannot be reset during a trial; pass trial_end=now.")
    return resets_anchor


def _anchor_choice(params: Json) -> str | None:
    choice: str | None = (params.get("billing_cycle_anchor") or {}).get("type")
    if choice not in (None, "now", "unchanged"):
        raise Refusal("Invalid billing_cycle_anchor[type]: must be now or unchanged.")
    return choice


def _items_after(
    world: World, subscription: Subscription, params: Json
) -> tuple[SubscriptionItem, ...]:
    items = subscription.items
    if not params.get("id"):
        return (*items, subscriptions.new_item(world, subscription.customer, params))
    old = next((item for item in items if item.id == params["id"]), None)
    if old is None:
        raise Refusal(f"No such subscription item: '{params['id']}'", code="resource_missing")
    if params.get("deleted"):
        return tuple(item for item in items if item is not old)
    new = copy(old)
    if params.get("price_data") or params.get("price") not in (None, old.price.id):
        # Stripe resets the quantity when the price changes, unless one is given.
        new.price, new.quantity = subscriptions.item_price(world, params), 1
    subscriptions.change_item(world, subscription.customer, new, params)
    return tuple(new if item is old else item for item in items)


@route("POST /v1/subscriptions/{id}/resume", "billing_cycle_anchor{type!} proration_behavior")
def resume_subscription(call: Call) -> Subscription:
    world = call.world
    subscription = world.get(Subscription, call.id)
    if subscription.status != "paused":
        raise Refusal("Only a paused subscription can be resumed.")
    keeps_anchor = _anchor_choice(call.params) == "unchanged"
    before, now = copy(subscription), subscription.timeline.now
    subscription.status = "active"
    if keeps_anchor:
        subscription.period_start = now
    change = plan_change(
        world,
        subscription,
        before,
        restart=not keeps_anchor,
        proration_behavior=call.params.get("proration_behavior") or "create_prorations",
        proration_date=now,
    )
    invoice = bill_change(world, subscription, change)
    world.emit("customer.subscription.resumed", subscription)
    world.emit("customer.subscription.updated", subscription, before)
    if invoice:
        renewals.release(world, invoice, at_once=True)
    return subscription
