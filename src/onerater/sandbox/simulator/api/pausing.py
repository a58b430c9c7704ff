"""Pausing a subscription so that it has no periods or invoices, and resuming it."""

from copy import copy

from .. import drafts, pending, renewals, statuses
from ..changes import bill_change, plan_change, rehearse_change
from ..errors import Refusal
from ..records import Invoice, Subscription, adopt, rehearsal_of
from ..routing import Call, route
from ..subscription_lines import credit_line, metered_lines
from .subscription_updates import anchor_choice
from .subscriptions import needs_payment


@route(
    "POST /v1/subscriptions/{id}/pause",
    "bill_for{outstanding_usage_through{type!} unused_time_from{type!}} invoicing_behavior type",
)
def pause_subscription(call: Call) -> Subscription:
    world, bill_for = call.world, call.params.get("bill_for") or {}
    subscription = world.get(Subscription, call.id)
    renewals.catch_up(world, subscription)
    if subscription.status not in ("active", "past_due") or subscription.schedule:
        raise Refusal("Only a running subscription without a schedule can be paused.")
    if subscription.billing_mode != "flexible" or not subscription.charges_card:
        raise Refusal("Pausing needs flexible billing mode and automatic collection.")
    pending.discard(world, subscription)
    now, customer = subscription.timeline.now, subscription.customer
    credit_from, usage_through = (
        (bill_for.get(name) or {"type": "now"})["type"]
        for name in ("unused_time_from", "outstanding_usage_through")
    )
    lines = metered_lines(world, subscription, now) if usage_through == "now" else []
    start = now if credit_from == "now" else subscription.period_start
    for item in subscription.items if credit_from != "none" else ():
        lines += filter(None, [credit_line(world, item, start)])
    for line in lines:
        drafts.create_item(world, customer, subscription.currency, line)
    statuses.pause_subscription(world, subscription, "pause_requested")
    if lines and call.params.get("invoicing_behavior") == "invoice":
        period = (subscription.period_start, now)
        invoice = renewals.raise_invoice(world, subscription, "subscription_update", [], period)
        renewals.release(world, invoice, at_once=True)
    return subscription


@route(
    "POST /v1/subscriptions/{id}/resume",
    "billing_cycle_anchor{type!} payment_behavior proration_behavior",
)
def resume_subscription(call: Call) -> Subscription:
    """Resume a paused subscription.

    With something to pay, it stays paused; by default the caller has to pay the invoice.
    """
    world, params = call.world, call.params
    subscription = world.get(Subscription, call.id)
    if subscription.status != "paused":
        raise Refusal("Only a paused subscription can be resumed.")
    restart, now = anchor_choice(params) != "unchanged", subscription.timeline.now
    if subscription.cancel_at and subscription.cancel_at <= now:
        raise Refusal("This subscription was to be cancelled by now.")
    pending.discard(world, subscription)
    before, changed, stopped = copy(subscription), rehearsal_of(subscription), copy(subscription)
    changed.status, changed.period_start, stopped.period_end = "active", now, now
    changed.update(status_details=None)
    prorations = "none" if restart else params.get("proration_behavior") or "create_prorations"
    change = plan_change(
        world, changed, stopped, restart=restart, proration_behavior=prorations, proration_date=now
    )
    charges_now = params.get("payment_behavior") == "resume_on_payment_success"
    invoice: Invoice | None
    if change.invoiced and needs_payment(rehearse_change(world, changed, change)):
        outcomes = ("paid", "uncollectible", *(() if charges_now else ("failed",)))
        invoice = pending.defer(world, subscription, changed, change, takes_effect_on=outcomes)
    else:
        adopt(subscription, changed)
        invoice = bill_change(world, subscription, change)
        world.emit("customer.subscription.resumed", subscription)
    world.emit("customer.subscription.updated", subscription, before)
    if invoice:
        renewals.release(world, invoice, at_once=True, charge=charges_now)
    return subscription
