"""The seller's grace period: a boundary that closes a usage period waits for late usage."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from onerater.catalog.pricebook import PriceBook
from onerater.subscriptions.model import Subscription

# `falls_due_at`, for a row of `subscriptions`. The sweep relies on the two being the same.
FALLS_DUE_AT = """CASE WHEN usage_closed_through >= current_period_end THEN current_period_end
    ELSE least(current_period_end + %(grace)s, invoice_at) END"""


class Grace(NamedTuple):
    """A grace period, as of an instant."""

    length: timedelta
    now: datetime

    def delays(self, subscription: Subscription) -> bool:
        return falls_due_at(subscription, self.length) > self.now


def grace_length(book: PriceBook) -> timedelta:
    return timedelta(hours=(book.seller.usage_grace_hours or 0) if book.versions else 0)


def grace_at(book: PriceBook, now: datetime) -> Grace | None:
    length = grace_length(book)
    return Grace(length, now) if length else None


def falls_due_at(subscription: Subscription, grace: timedelta) -> datetime:
    """Returns when its next boundary is billed. Asking for an invoice at once ends the wait."""
    boundary = subscription.current_period_end
    if subscription.usage_closed_through >= boundary:
        return boundary
    # In UTC, so that a change of the clocks makes it no longer or shorter.
    over_at = boundary.astimezone(UTC) + grace
    return min(over_at, subscription.invoice_at or over_at)
