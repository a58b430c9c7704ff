"""Putting subscriptions together from their tables."""

from collections.abc import Iterable

from onerater.catalog.agreements import NegotiatedPrice
from onerater.catalog.store.negotiated_prices import PriceRow, decisions_of
from onerater.core.db.pool import Connection
from onerater.errors import NotFoundError
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.contracts import phases_of
from onerater.subscriptions.store.kept_prices import kept_prices_of
from onerater.subscriptions.store.subscriptions.locks import lock_row
from onerater.subscriptions.store.subscriptions.reads import subscription_rows
from onerater.subscriptions.store.terms import terms_of


def load_subscriptions(connection: Connection, ids: Iterable[str]) -> list[Subscription]:
    """Loads them in order of id. Lock the rows first if anything will be written from them."""
    subscriptions = subscription_rows(connection, ids)
    by_id = {subscription.id: subscription for subscription in subscriptions}
    for term in terms_of(connection, by_id):
        by_id[term.subscription].terms.append(term)
    negotiated: dict[tuple[str, str], list[PriceRow]] = {}
    for row in decisions_of(connection, (s.customer for s in subscriptions)):
        negotiated.setdefault((row.customer, row.currency), []).append(row)
    for s in subscriptions if negotiated else ():
        rows = negotiated.get((s.customer, s.currency), ())
        s.negotiated = [NegotiatedPrice.from_row(row, s.id) for row in rows]
    if versions := {s.contract: s for s in subscriptions if s.contract is not None}:
        for version, phases in phases_of(connection, versions).items():
            versions[version].phases = phases
    if keeping := [s.id for s in subscriptions if s.has_kept_prices]:
        for kept in kept_prices_of(connection, keeping):
            by_id[kept.subscription].kept_prices.append(kept)
    return subscriptions


def load_subscription(connection: Connection, subscription_id: str) -> Subscription:
    found = load_subscriptions(connection, [subscription_id])
    if not found:
        raise NotFoundError(f"There is no subscription {subscription_id!r}.")
    return found[0]


def lock_subscription(connection: Connection, subscription_id: str) -> Subscription:
    """Locks it until commit, as whoever changes, rates or bills it must, and loads it."""
    lock_row(connection, subscription_id)
    return load_subscription(connection, subscription_id)
