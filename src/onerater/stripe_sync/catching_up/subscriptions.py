"""Listing every subscription, and applying those that differ from what we have."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from onerater.catalog.pricebook import load_price_book
from onerater.core.db.failures import first_line
from onerater.core.db.pool import Connection
from onerater.core.isolation import work_around_failures
from onerater.errors import InvalidInputError
from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.fields import to_seconds
from onerater.stripe.payloads.subscriptions import StripeSubscription, read_subscription
from onerater.stripe.store import stripe_subscriptions
from onerater.stripe.subscriptions.following import (
    apply_subscription,
    is_of_interest,
    refresh_subscription,
)
from onerater.stripe_sync.catching_up.lists import Lists
from onerater.stripe_sync.spool import open_spool

_DETAILS = ("id", "name", "email", "address", "preferred_locales", "metadata")

# By Stripe customer: the balance and its currency.
Balances = dict[str, tuple[int | None, str]]


@dataclass
class Listed:
    applied: int = 0
    # A large account's customers would not all fit in memory: of most, only this is kept.
    balances: Balances = field(default_factory=dict)
    # Every run lists all subscriptions, so these need no later run to look as far back.
    unreadable: set[str] = field(default_factory=set)


def catch_up_subscriptions(lists: Lists) -> Listed:
    session, connection, listed = lists.session, lists.connection, Listed()
    as_of, list_seq = session.now(), stripe_subscriptions.draw_read_seq(connection)
    with open_spool() as changed:
        for page in session.pages("/v1/subscriptions", status="all", expand=["data.customer"]):
            for remote, customer in _changed_among(lists, page, listed):
                changed.add((remote, customer), rank=to_seconds(remote.created))
        # Oldest first, so that of two with one tag the same gets it as if we had been told.
        for remote, customer in changed:
            with lists.attempt(remote.id, remote.customer), session.customer_lock(remote.customer):
                if stripe_subscriptions.is_read_since(connection, remote.id, list_seq):
                    link = refresh_subscription(session, remote.id)
                else:
                    link = apply_subscription(session, remote, as_of, customer)
                listed.applied += link is not None
    return listed


def _changed_among(
    lists: Lists, page: list[Json], listed: Listed
) -> list[tuple[StripeSubscription, Json | None]]:
    """Returns the page's changed subscriptions, each with its customer's details."""
    remotes, customers = [], {}
    for payload in page:
        with lists.attempt(payload["id"], payload.get("customer")):
            remotes.append(read_subscription(payload))
            if isinstance(customer := payload["customer"], dict):
                customers[customer["id"]] = {name: customer.get(name) for name in _DETAILS}
                currency = sys.intern(customer.get("currency") or "")
                listed.balances[customer["id"]] = customer.get("balance"), currency

    def fail(remote: StripeSubscription, error: Exception) -> None:
        with lists.attempt(remote.id, remote.customer):
            cause = first_line(error)
            raise InvalidInputError(f"Stripe's subscription {remote.id} cannot be read: {cause}.")

    changed: list[StripeSubscription] = []
    work_around_failures(
        remotes, lambda some: changed.extend(_differing(lists.connection, some)), fail
    )
    listed.unreadable.update(each["id"] for each in page if each["id"] in lists.attempts.failures)
    return [(remote, customers.get(remote.customer)) for remote in changed]


def _differing(
    connection: Connection, remotes: Sequence[StripeSubscription]
) -> list[StripeSubscription]:
    book = load_price_book(connection)
    is_known = stripe_subscriptions.differing(connection, remotes)
    return [
        remote
        for remote in remotes
        if remote.id in is_known
        and (is_known[remote.id] or is_of_interest(connection, book, remote))
    ]
