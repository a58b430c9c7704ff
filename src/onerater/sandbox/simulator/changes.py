"""The billing that follows a change to a subscription's items, anchor, trial or end."""

from copy import copy
from typing import NamedTuple

from . import drafts, renewals
from .records import Invoice, Line, Subscription, SubscriptionItem
from .subscription_lines import charge_line, charge_lines, credit_line, item_period, metered_lines
from .world import World


class Change(NamedTuple):
    """What a change bills. Prorations become invoice items, pending unless it is `invoiced`."""

    prorations: list[Line]
    lines: list[Line]
    invoiced: bool
    period_start: int


def plan_change(
    world: World,
    subscription: Subscription,
    before: Subscription,
    *,
    restart: bool,
    proration_behavior: str,
    proration_date: int,
) -> Change:
    """Move the period of `subscription`, which may be a rehearsal, and store nothing."""
    now = subscription.timeline.now
    prorate = proration_behavior != "none"
    new_interval = subscription.interval != before.interval
    if new_interval and subscription.billing_mode == "classic":
        restart = restart or subscription.status != "trialing"
    prorations: list[Line | None] = []
    lines: list[Line] = []
    if restart:
        prorations = [credit_line(world, copy(item), now) for item in before.items if prorate]
        lines = _restart_period(world, subscription)
    else:
        if new_interval and subscription.status != "trialing":
            subscription.period_start = now
        subscription.period_end = renewals.period_end_from(subscription, now)
        if prorate and subscription.status != "trialing":
            prorations = _prorate(world, subscription, before, proration_date)
    if subscription.cancel_at_period_end:
        subscription.cancel_at = subscription.period_end
    made = [line for line in prorations if line is not None]
    pending = made or drafts.pending_items(
        world, subscription.customer, subscription.currency, subscription
    )
    invoices_pending = proration_behavior == "always_invoice" or new_interval
    return Change(made, lines, restart or bool(pending and invoices_pending), before.period_start)


def bill_change(world: World, subscription: Subscription, change: Change) -> Invoice | None:
    """Store the prorations, and return the invoice if the change raises one."""
    for line in change.prorations:
        drafts.create_item(world, subscription.customer, subscription.currency, line)
    renewals.schedule_renewal(world, subscription)
    if not change.invoiced:
        return None
    period = (change.period_start, subscription.timeline.now)
    return renewals.raise_invoice(world, subscription, "subscription_update", change.lines, period)


def rehearse_change(world: World, subscription: Subscription, change: Change) -> Invoice:
    """Return the next invoice after the change: its own, or else the renewal."""
    if change.invoiced:
        lines = change.prorations + change.lines
        return renewals.rehearse_invoice(world, subscription, lines, subscription.timeline.now)
    invoice = renewals.rehearse_renewal(world, subscription)
    invoice.lines = (*change.prorations, *invoice.lines)
    return invoice


def _restart_period(world: World, subscription: Subscription) -> list[Line]:
    now = subscription.timeline.now
    usage = metered_lines(world, subscription, now)
    trialing = subscription.status == "trialing"
    subscription.anchor = subscription.trial_end if trialing and subscription.trial_end else now
    subscription.update(billing_cycle_anchor_config=None)
    if subscription.cancel_at_period_end:
        subscription.cancel_at = None
    for item in subscription.items:
        item.billed = None
    renewals.begin_period(subscription, now)
    return charge_lines(world, subscription, now, subscription.period_end) + usage


def _prorate(
    world: World, subscription: Subscription, before: Subscription, at: int
) -> list[Line | None]:
    end = subscription.period_end
    terms_before = {_terms(item) for item in before.items} if end <= before.period_end else set()
    kept = {item.id: item for item in subscription.items if _terms(item) in terms_before}
    credits = [
        credit_line(world, same, item_period(subscription, same)[1])
        if (same := kept.get(item.id))
        else credit_line(world, copy(item), at)
        for item in before.items
    ]
    new = [item for item in subscription.items if item.id not in kept and not item.metered]
    return [*credits, *(_remaining_time(world, subscription, item, at) for item in new)]


def _terms(item: SubscriptionItem) -> tuple[str, str, int]:
    return item.id, item.price.id, item.quantity


def _remaining_time(
    world: World, subscription: Subscription, item: SubscriptionItem, start: int
) -> Line:
    line = charge_line(world, subscription, item, start, item_period(subscription, item)[1])
    # Even a change in the period's first second is a proration.
    line.proration, line.discountable, line.metadata = True, False, {}
    return line
