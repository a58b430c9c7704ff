"""Updating subscriptions."""

from copy import copy

from .. import pending, renewals, statuses
from ..changes import Change, bill_change, plan_change, rehearse_change
from ..errors import Refusal
from ..records import Invoice, Json, Subscription, SubscriptionItem, adopt, rehearsal_of
from ..routing import Call, route
from ..world import World
from . import subscriptions, terms

_BILLING_PARAMETERS = {
    *("items", "billing_cycle_anchor", "trial_end", "cancel_at", "cancel_at_period_end"),
}
_WHILE_INCOMPLETE = {"default_payment_method", "description", "metadata", "payment_settings"}
_WHILE_PENDING = {
    *("billing_cycle_anchor", "items", "off_session", "payment_behavior", "proration_behavior"),
    *("proration_date", "trial_end"),
}


@route(
    "POST /v1/subscriptions/{id}",
    f"""{terms.SHARED_PARAMETERS} billing_cycle_anchor{{type!}} proration_date
    items[id deleted {terms.ITEM_PARAMETERS}] cancellation_details{{comment feedback}}
    pause_collection{{behavior! resumes_at}}""",
)
def update_subscription(call: Call) -> Subscription:
    world, params = call.world, call.params
    subscription = world.get(Subscription, call.id)
    renewals.catch_up(world, subscription)
    before = copy(subscription)
    changed, change = rehearse_update(world, subscription, params)
    behavior, on_session = params.get("payment_behavior"), not params.get("off_session")
    can_wait = before.charges_card and set(params) <= _WHILE_PENDING
    if behavior == "pending_if_incomplete" and not can_wait:
        raise Refusal(
            "A pending update changes only items, the anchor or a trial, and needs a card."
        )
    fails = (
        change is not None
        and change.invoiced
        and subscriptions.needs_payment(rehearse_change(world, changed, change))
        and subscriptions.fails_at_once(world, changed, params)
    )
    invoice: Invoice | None
    if change and fails and behavior == "pending_if_incomplete":
        invoice = pending.defer(world, subscription, changed, change, takes_effect_on=("paid",))
    else:
        invoice = _carry_out(world, subscription, changed, change)
    world.emit("customer.subscription.updated", subscription, before)
    if invoice:
        charge = behavior != "default_incomplete"
        renewals.release(world, invoice, at_once=True, charge=charge, on_session=on_session)
        if not charge and invoice.status == "open":
            statuses.fall_behind(world, invoice, "past_due")
    return subscription


def _carry_out(
    world: World, subscription: Subscription, changed: Subscription, change: Change | None
) -> Invoice | None:
    before = copy(subscription)
    if change:
        pending.discard(world, subscription)
        changed.pending = None
    adopt(subscription, changed)
    if subscription["pending_invoice_item_interval"] is not before["pending_invoice_item_interval"]:
        renewals.schedule_pending_items(world, subscription)
    pause = subscription.pause_collection
    if pause and pause is not before.pause_collection and pause["resumes_at"]:
        resume = renewals.resume_collection
        subscription.timeline.schedule(pause["resumes_at"], resume, world, subscription, pause)
    return bill_change(world, subscription, change) if change else None


def rehearse_update(
    world: World, before: Subscription, params: Json
) -> tuple[Subscription, Change | None]:
    """Return a copy as the parameters leave it, and what they bill if they bear on billing."""
    changes_billing = not _BILLING_PARAMETERS.isdisjoint(params)
    if before.ended and set(params) - {"metadata", "cancellation_details"}:
        raise Refusal("A canceled subscription can only update cancellation_details and metadata.")
    if before.status == "incomplete" and not set(params) <= _WHILE_INCOMPLETE:
        raise Refusal("An incomplete subscription can only update metadata and how it is paid.")
    if before.schedule and not {"cancel_at", "cancel_at_period_end"}.isdisjoint(params):
        raise Refusal(
            f"The subscription is managed by the subscription schedule `{before.schedule.id}`, and "
            "updating any cancelation behavior directly is not allowed."
        )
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
    terms.apply_shared(world, subscription, params)
    terms.apply_cancellation(subscription, params, subscription.period_end)
    if world.quirks.updates_redate_cancellation and subscription.cancel_at:
        subscription.canceled_at = subscription.timeline.now
    statuses.note_cancellation(subscription, **params.get("cancellation_details") or {})
    if "pause_collection" in params:
        pause = params["pause_collection"]
        subscription.pause_collection = pause and {"resumes_at": None, **pause}
    trialing, trial_end = subscription.status == "trialing", params.get("trial_end")
    if trial_end == "now" and trialing:
        subscription.status, subscription.trial_end = "active", subscription.timeline.now
        return True
    if isinstance(trial_end, int):
        terms.start_trial(subscription, trial_end)
        if subscription.cancel_at_period_end:
            subscription.cancel_at = trial_end
        return not trialing
    resets_anchor = anchor_choice(params) == "now"
    if resets_anchor and trialing:
        raise Refusal("The anchor cannot be reset during a trial; pass trial_end=now.")
    return resets_anchor


def anchor_choice(params: Json) -> str | None:
    choice: str | None = (params.get("billing_cycle_anchor") or {}).get("type")
    if choice not in (None, "now", "unchanged"):
        raise Refusal("Invalid billing_cycle_anchor[type]: must be now or unchanged.")
    return choice


def _items_after(
    world: World, subscription: Subscription, params: Json
) -> tuple[SubscriptionItem, ...]:
    items = subscription.items
    if not params.get("id"):
        return (*items, terms.new_item(world, subscription.customer, params))
    old = next((item for item in items if item.id == params["id"]), None)
    if old is None:
        raise Refusal(f"No such subscription item: '{params['id']}'", code="resource_missing")
    if params.get("deleted"):
        return tuple(item for item in items if item is not old)
    new = copy(old)
    if params.get("price_data") or params.get("price") not in (None, old.price.id):
        # Stripe resets the quantity when the price changes, unless one is given.
        new.price, new.quantity = terms.item_price(world, params), 1
    terms.change_item(world, subscription.customer, new, params)
    return tuple(new if item is old else item for item in items)
