"""Keeping the worker from billing far into the past.

An import that forgot `billed_through` must not mail a customer years of invoices.
"""

from collections.abc import Sequence
from datetime import datetime

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.subscriptions.calendar import seat_period_at
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.subscriptions.set_aside import set_aside

FAR_BEHIND = "It has never been billed here, and is more than one period behind."


def is_far_behind(subscription: Subscription, book: PriceBook, now: datetime) -> bool:
    if subscription.may_back_bill:
        return False
    return seat_period_at(subscription, book, subscription.current_period_end).end <= now


def without_those_far_behind(
    connection: Connection, book: PriceBook, subscriptions: Sequence[Subscription], now: datetime
) -> list[Subscription]:
    """Sets aside those that are far behind, and returns the rest."""
    behind = {s.id for s in subscriptions if is_far_behind(s, book, now)}
    if behind:
        set_aside(connection, sorted(behind), "behind", FAR_BEHIND)
    return [subscription for subscription in subscriptions if subscription.id not in behind]
