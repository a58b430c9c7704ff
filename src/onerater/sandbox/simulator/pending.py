"""Changes and resumptions that take effect only once their invoice is paid."""

from copy import copy
from functools import partial

from . import collection, renewals
from .changes import Change, bill_change
from .records import Invoice, Pending, Subscription
from .world import World

_TAKEN_OVER = ("items", "anchor", "period_start", "period_end", "trial_start", "trial_end")


def defer(
    world: World,
    subscription: Subscription,
    changed: Subscription,
    change: Change,
    *,
    takes_effect_on: tuple[str, ...],
) -> Invoice:
    """Raise the change's invoice, but leave the subscription as it is until such an outcome."""
    discard(world, subscription)
    invoice = bill_change(world, subscription, change)
    assert invoice is not None, "bug: only a change that is invoiced can wait for payment"
    expires_at = subscription.timeline.now + renewals.UNPAID_SECONDS_MAX
    if subscription.status != "paused":
        expires_at = min(expires_at, subscription.period_end)
    pending = subscription.pending = Pending(changed, invoice.id, expires_at)
    invoice.on_outcome = partial(_on_outcome, world, subscription, pending, takes_effect_on)
    subscription.timeline.schedule(expires_at, _expire, world, subscription, pending)
    return invoice


def discard(world: World, subscription: Subscription) -> None:
    """Drop what is pending by voiding its invoice, unless a debit for it is under way."""
    if subscription.pending:
        invoice = world.get(Invoice, subscription.pending.invoice_id)
        if invoice.status in ("open", "uncollectible") and not invoice.processing:
            collection.void(world, invoice)
        subscription.pending = None


def _expire(world: World, subscription: Subscription, pending: Pending) -> None:
    if subscription.pending is pending and not world.get(Invoice, pending.invoice_id).processing:
        discard(world, subscription)
        if subscription.status != "paused":
            world.emit("customer.subscription.pending_update_expired", subscription)


def _on_outcome(
    world: World,
    subscription: Subscription,
    pending: Pending,
    takes_effect_on: tuple[str, ...],
    outcome: str,
) -> None:
    if subscription.pending is not pending or outcome not in (*takes_effect_on, "void"):
        return
    previous, subscription.pending = copy(subscription), None
    world.get(Invoice, pending.invoice_id).on_outcome = None
    if outcome != "void":
        for name in _TAKEN_OVER:
            setattr(subscription, name, getattr(pending.changed, name))
        if subscription.cancel_at_period_end:
            subscription.cancel_at = subscription.period_end
        subscription.status = "past_due" if outcome == "failed" else pending.changed.status
        subscription.update(status_details=None)
        renewals.schedule_renewal(world, subscription)
        event = "resumed" if previous.status == "paused" else "pending_update_applied"
        world.emit(f"customer.subscription.{event}", subscription)
    world.emit("customer.subscription.updated", subscription, previous)
