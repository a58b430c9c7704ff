"""Why a subscription's usage cannot be priced."""

from collections.abc import Sequence

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.pool import Connection
from onerater.rating.periods import FOR_EVER
from onerater.subscriptions.loading import load_subscriptions
from onerater.usage.pricing import price_period
from onerater.usage.store.usage_periods import unrated_since


def blocked_usage_of(connection: Connection, names: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Returns the customer and the reason, for each whose usage the catalog cannot price."""
    unrated_from = unrated_since(connection, names)
    book, blocked = load_price_book(connection), {}
    for subscription in load_subscriptions(connection, names):
        start = unrated_from.get(subscription.id, subscription.usage_closed_through)
        end, subscription.blocked_reason = subscription.ends_at or FOR_EVER, None
        if start < end and (reason := price_period(subscription, book, start, end).blocked_reason):
            blocked[subscription.id] = (subscription.customer, reason)
    return blocked
