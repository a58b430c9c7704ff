"""Changes of a subscription's status: falling behind, pausing and ending."""

from copy import copy

from . import phases
from .drafts import stop_advancing
from .records import Invoice, Subscription
from .world import World


def fall_behind(world: World, invoice: Invoice, status: str) -> None:
    subscription = invoice.subscription
    if subscription is None or invoice.billing_reason == "manual":
        return
    if subscription.status not in ("active", "past_due"):
        return
    if status == "paused" and subscription.billing_mode == "flexible" and not subscription.schedule:
        pause_subscription(world, subscription, "final_payment_failure")
    elif status in ("canceled", "paused"):
        close_subscription(world, subscription, invoice.timeline.now, "payment_failed")
    else:
        set_subscription_status(world, subscription, status)


def set_subscription_status(world: World, subscription: Subscription, status: str) -> None:
    if subscription.status != status:
        previous = copy(subscription)
        subscription.status = status
        world.emit("customer.subscription.updated", subscription, previous)


def pause_subscription(world: World, subscription: Subscription, reason: str) -> None:
    previous, now = copy(subscription), subscription.timeline.now
    paused = {"type": "subscription", "subscription": {"type": reason}, "transitioned_at": now}
    subscription.status = "paused"
    subscription.update(status_details={"paused": paused})
    world.emit("customer.subscription.updated", subscription, previous)
    world.emit("customer.subscription.paused", subscription)


def note_cancellation(subscription: Subscription, **details: str | None) -> None:
    known = subscription["cancellation_details"] or dict.fromkeys(("comment", "feedback", "reason"))
    subscription.update(cancellation_details=known | details)


def close_subscription(world: World, subscription: Subscription, at: int, reason: str) -> None:
    """End a subscription. Its open and draft invoices are left where they stand."""
    subscription.status = "canceled"
    if world.quirks.updates_redate_cancellation or not subscription.canceled_at:
        subscription.canceled_at = at
    subscription.ended_at = at
    subscription.pending = None
    note_cancellation(subscription, reason=reason)
    phases.end_with_subscription(world, subscription, at)
    world.emit("customer.subscription.deleted", subscription)
    for invoice in world.filed("invoice", subscription.id):
        if invoice.auto_advance and not invoice.deleted:
            previous = copy(invoice)
            stop_advancing(invoice)
            world.emit("invoice.updated", invoice, previous)
