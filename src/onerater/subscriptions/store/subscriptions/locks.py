"""Locking rows until commit. Several are always locked in order of id."""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_column, find_one


class LockedRow(NamedTuple):
    customer: str
    stripe_sub_id: str | None
    contract: int | None


def lock_row(connection: Connection, subscription_id: str | None) -> LockedRow | None:
    """Locks the subscription if there is one. `lock_subscription` also loads it."""
    query = (
        "SELECT customer, stripe_sub_id, contract FROM subscriptions WHERE id = %s"
        " FOR NO KEY UPDATE"
    )
    return find_one(connection, LockedRow, query, [subscription_id])


def lock_rows(connection: Connection, ids: Sequence[str]) -> None:
    query = "SELECT FROM subscriptions WHERE id = ANY(%s::text[]) ORDER BY id FOR NO KEY UPDATE"
    connection.execute(query, [list(ids)])


def lock_rows_of_measurements(connection: Connection, measurements: Sequence[UUID]) -> None:
    connection.execute(
        "SELECT FROM subscriptions WHERE id = ANY(ARRAY(SELECT subscription FROM measurements"
        " WHERE id = ANY(%s))) ORDER BY id FOR NO KEY UPDATE",
        [list(measurements)],
    )


def lock_rows_on_plan(connection: Connection, customer: str, plan: str) -> list[str]:
    """Locks the customer's subscriptions that are or were on the plan, and returns their ids."""
    query = """
        SELECT id FROM subscriptions s WHERE customer = %s AND EXISTS (
            SELECT FROM terms t WHERE t.subscription = s.id AND %s = ANY(t.plan || t.extra_plans))
        ORDER BY id FOR NO KEY UPDATE
    """
    return fetch_column(connection, str, query, [customer, plan])
