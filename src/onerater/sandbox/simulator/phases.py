"""A schedule's control of its subscription: putting a phase's terms on it, and letting go."""

from copy import copy

from msgspec.structs import replace

from .records import Phase, Schedule, Subscription
from .world import World


def due_phase(subscription: Subscription, at: int) -> Phase | None:
    """Return the phase that applies at that time, if the subscription has yet to enter it."""
    schedule = subscription.schedule
    for phase in schedule.phases if schedule else ():
        if phase.start <= at < phase.end and schedule and phase is not schedule.current:
            return phase
    return None


def enter(subscription: Subscription, phase: Phase) -> None:
    """Take on the phase's terms. An item whose price stays keeps its id."""
    schedule, had = subscription.schedule, {item.price.id: item for item in subscription.items}
    assert schedule is not None, "bug: only a schedule has phases"
    subscription.items = tuple(
        replace(had.get(item.price.id, item), quantity=item.quantity, tax_rates=item.tax_rates)
        for item in phase.items
    )
    subscription.default_tax_rates = phase.default_tax_rates
    subscription.discounts = phase.discounts
    subscription.update(metadata=(subscription["metadata"] or {}) | phase.metadata)
    schedule.current = phase
    follow_end(schedule, subscription)


def follow_end(schedule: Schedule, subscription: Subscription) -> None:
    """Set the subscription's end from its schedule.

    A schedule that ends by cancelling shows on the subscription only in its last phase.
    """
    last = schedule.phases[-1]
    ending = schedule.end_behavior == "cancel" and schedule.current is last
    subscription.cancel_at = last.end if ending else None
    subscription.cancel_at_period_end = False
    subscription.canceled_at = subscription.timeline.now if ending else None


def release(world: World, schedule: Schedule, keep_cancel_date: bool = False) -> None:
    subscription, schedule.subscription, schedule.status = schedule.subscription, None, "released"
    now = schedule.customer.timeline.now
    schedule.update(released_at=now, released_subscription=subscription and subscription.id)
    world.emit("subscription_schedule.released", schedule)
    if subscription:
        previous = copy(subscription)
        subscription.schedule = None
        if not keep_cancel_date:
            subscription.cancel_at = subscription.canceled_at = None
        world.emit("customer.subscription.updated", subscription, previous)


def end_with_subscription(world: World, subscription: Subscription, at: int) -> None:
    schedule = subscription.schedule
    if schedule and schedule.status == "active":
        completed = at >= schedule.phases[-1].end
        schedule.status = "completed" if completed else "canceled"
        schedule.update(**{f"{schedule.status}_at": at})
        world.emit(f"subscription_schedule.{'completed' if completed else 'aborted'}", schedule)
