"""Checkout links that ask a customer for a card: open, then collected, then closed."""

import json
from datetime import datetime
from typing import Any, Literal, NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_one

CollectionState = Literal["open", "collected", "closed"]


class StoredCollection(NamedTuple):
    # Of the Checkout Session.
    id: str
    subscription: str
    stripe_customer: str
    # The move that completing it begins.
    request: dict[str, Any]
    # The words of each difference that the operator accepted, by name.
    accepted: dict[str, str]
    state: CollectionState = "open"
    payment_method: str | None = None


_SELECT = f"SELECT {', '.join(StoredCollection._fields)} FROM card_collections"


def find_collection(connection: Connection, checkout: str) -> StoredCollection | None:
    return find_one(connection, StoredCollection, f"{_SELECT} WHERE id = %s", [checkout])


def latest_collected(connection: Connection, subscription: str) -> StoredCollection | None:
    query = f"{_SELECT} WHERE subscription = %s AND state = 'collected' ORDER BY look_at DESC"
    return find_one(connection, StoredCollection, query, [subscription])


def collected_and_due(connection: Connection, now: datetime) -> list[StoredCollection]:
    query = f"{_SELECT} WHERE state = 'collected' AND look_at <= %s ORDER BY look_at, id"
    return fetch_all(connection, StoredCollection, query, [now])


def insert_collection(connection: Connection, new: StoredCollection, look_at: datetime) -> None:
    documents = json.dumps(new.request), json.dumps(new.accepted)
    connection.execute(
        "INSERT INTO card_collections (id, subscription, stripe_customer, request, accepted,"
        " state, look_at) VALUES (%s, %s, %s, %s, %s, %s, %s)",
        [new.id, new.subscription, new.stripe_customer, *documents, new.state, look_at],
    )


def update_open_collection(
    connection: Connection,
    checkout: str,
    state: CollectionState,
    payment_method: str | None,
    look_at: datetime,
) -> None:
    connection.execute(
        "UPDATE card_collections SET state = %s, payment_method = %s, look_at = %s"
        " WHERE id = %s AND state = 'open'",
        [state, payment_method, look_at, checkout],
    )


def put_collection_off(connection: Connection, checkout: str, error: str, until: datetime) -> None:
    query = "UPDATE card_collections SET error = %s, look_at = %s WHERE id = %s"
    connection.execute(query, [error, until, checkout])


def close_card_collections(connection: Connection, subscription: str) -> int:
    """Closes those that are unfinished, and returns how many there were."""
    return connection.execute(
        "UPDATE card_collections SET state = 'closed'"
        " WHERE subscription = %s AND state <> 'closed'",
        [subscription],
    ).rowcount


def make_collections_due(connection: Connection, now: datetime) -> None:
    connection.execute("UPDATE card_collections SET look_at = %s WHERE state <> 'closed'", [now])
