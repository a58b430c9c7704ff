"""The billing that follows a change to a subscription's items, anchor, trial or end."""

from . import drafts, renewals
from .records import Invoice, Line, Subscription, SubscriptionItem
from .subscription_lines import charge_line, charge_lines, credit_line, metered_lines
from .world import World


def bill_change(
    world: World,
    subscription: Subscription,
    before: Subscription,
    *,
    restart: bool,
    proration_behavior: str,
    proration_date: int,
) -> Invoice | None:
    """Move the period, make prorations, and return the invoice if the change raises one."""
    now = subscription.timeline.now
    prorate = proration_behavior != "none"
    new_interval = subscription.interval != before.interval
    if new_interval and subscription.billing_mode == "classic":
        restart = restart or subscription.status != "trialing"
    lines: list[Line] = []
    if restart:
        lines = _restart_period(world, subscription, before, prorate)
    else:
        if new_interval and subscription.status != "trialing":
            subscription.period_start = now
        subscription.period_end = renewals.period_end_from(subscription, now)
        if prorate and subscription.status != "trialing":
            _prorate(world, subscription, before, proration_date)
    if subscription.cancel_at_period_end:
        subscription.cancel_at = subscription.period_end
    renewals.schedule_renewal(world, subscription)
    pending = drafts.pending_items(
        world, subscription.customer, subscription.currency, subscription
    )
    invoices_pending = proration_behavior == "always_invoice" or new_interval
    if not restart and not (pending and invoices_pending):
        return None
    period = (before.period_start, now)
    return renewals.raise_invoice(world, subscription, "subscription_update", lines, period)


def _restart_period(
    world: World, subscription: Subscription, before: Subscription, prorate: bool
) -> list[Line]:
    now = subscription.timeline.now
    for item in before.items if prorate else ():
        _add_proration(world, subscription, credit_line(world, item, now))
    usage = metered_lines(world, subscription, now)
    trialing = subscription.status == "trialing"
    subscription.anchor = subscription.trial_end if trialing and subscription.trial_end else now
    if subscription.cancel_at_period_end:
        subscription.cancel_at = None
    renewals.begin_period(subscription, now)
    return charge_lines(world, subscription, now, subscription.period_end) + usage


def _prorate(world: World, subscription: Subscription, before: Subscription, at: int) -> None:
    end = subscription.period_end
    terms_before = {_terms(item) for item in before.items} if end <= before.period_end else set()
    kept = {item.id: item for item in subscription.items if _terms(item) in terms_before}
    for item in before.items:
        unused_from = end if item.id in kept else at
        _add_proration(
            world, subscription, credit_line(world, kept.get(item.id, item), unused_from)
        )
    for item in subscription.items:
        if item.id not in kept and not item.metered:
            _add_proration(world, subscription, _remaining_time(world, subscription, item, at))


def _terms(item: SubscriptionItem) -> tuple[str, str, int]:
    return item.id, item.price.id, item.quantity


def _remaining_time(
    world: World, subscription: Subscription, item: SubscriptionItem, start: int
) -> Line:
    line = charge_line(world, subscription, item, start, subscription.period_end)
    # Even a change in the period's first second is a proration.
    line.proration, line.discountable, line.metadata = True, False, {}
    return line


def _add_proration(world: World, subscription: Subscription, line: Line | None) -> None:
    if line is not None:
        drafts.create_item(world, subscription.customer, subscription.currency, line)
