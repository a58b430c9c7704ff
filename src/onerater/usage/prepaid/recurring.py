"""The credit that a plan or a phase grants for each usage period."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from onerater.catalog.pricebook import PriceBook
from onerater.rating.money import round_money
from onerater.rating.periods import Period
from onerater.rating.prepaid import grant_id_for
from onerater.subscriptions.calendar import is_in_trial, usage_period_at
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.states import ENDED_IN_STRIPE
from onerater.usage.periods import UsagePeriod
from onerater.usage.store.prepaid_grants import NewGrantRow


def recurring_grants(
    book: PriceBook,
    subscriptions: Sequence[Subscription],
    rated: Sequence[UsagePeriod],
    now: datetime,
) -> list[NewGrantRow]:
    """Returns the grants that the periods being rated, and those running, have or should have."""
    granting = {s.id: s for s in subscriptions if _ever_grants(s, book)}
    if not granting:
        return []
    periods = [
        (granting[p.subscription], p.start, p.end)
        for p in rated
        if p.subscription in granting and not p.is_trial
    ]
    periods += [(s, *period) for s in granting.values() for period in _running(s, book, now)]
    grants = (grant_for_period(book, *period, now) for period in periods)
    return list({grant.id: grant for grant in grants if grant}.values())


def grant_for_period(
    book: PriceBook, subscription: Subscription, start: datetime, end: datetime, now: datetime
) -> NewGrantRow | None:
    """Returns what the phase, or else the plan, in force at the period's start grants for it."""
    s, phase = subscription, subscription.phase_at(start)
    if is_in_trial(s, start) or (phase and phase.is_paused):
        return None
    plan = s.term_at(start).plan
    by_plan = None
    if plan and book.is_sold_in(plan, s.currency):
        by_plan = book.plan_at(plan, start, s.currency, s.kept_version(plan, start)).plan.prepaid
    terms = phase.prepaid if phase and phase.prepaid else by_plan
    if terms is None or not (amount := round_money(terms.amount, s.currency)):
        return None
    return NewGrantRow(
        *(grant_id_for(s.id, start), s.customer, s.currency, "recurring", amount, None),
        *(start, None if terms.roll_over else end, s.id, None, now),
    )


def _ever_grants(subscription: Subscription, book: PriceBook) -> bool:
    if subscription.phases and any(phase.prepaid for phase in subscription.phases):
        return True
    plans = book.plans_with_prepaid
    return bool(plans) and any(term.plan in plans for term in subscription.terms)


def _running(subscription: Subscription, book: PriceBook, now: datetime) -> Iterator[Period]:
    start, ends_at = subscription.usage_closed_through, subscription.ends_at
    if (
        start <= now
        and subscription.status not in ENDED_IN_STRIPE
        and (not ends_at or start < ends_at)
    ):
        yield Period(start, usage_period_at(subscription, book, start).end)
