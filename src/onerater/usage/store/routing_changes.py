"""The `routing_changes` table: subscriptions whose customers' events must be routed afresh."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.subscriptions.store.terms import NAME_PLANS, plans_by_price

# Followed by a query that gives the ids of subscriptions.
NOTE_ROUTING_CHANGES = "INSERT INTO routing_changes (subscription)"


_CHANGES_PER_PASS = 2_000
_NOTED_BY = {
    "anyone": "true",
    "this transaction": "noted_by = pg_current_xact_id()",
    "others": "(noted_by = pg_current_xact_id()) IS NOT TRUE",
}


class RoutingChange(NamedTuple):
    id: int
    subscription: str


class RoutingFailure(NamedTuple):
    subscription: str
    customer: str
    failure: str


def note_routing_change(connection: Connection, subscription_ids: Iterable[str]) -> None:
    """Notes new subscriptions or changes of plan. A new end is noted by the schema."""
    connection.execute(
        f"{NOTE_ROUTING_CHANGES} SELECT unnest(%s::text[])", [text_array(subscription_ids)]
    )


def note_routing_change_where_parked(connection: Connection) -> None:
    """Notes every subscription of the customers that have parked events."""
    connection.execute(
        f"{NOTE_ROUTING_CHANGES}"
        " SELECT id FROM subscriptions WHERE customer IN (SELECT customer FROM parked_events)"
    )


def name_plans_of_terms(connection: Connection, plan_of_price: Mapping[str, str]) -> None:
    """Gives terms with no plan that of their Stripe price, and notes their subscriptions."""
    connection.execute(
        f"WITH named AS ({NAME_PLANS})"
        f" {NOTE_ROUTING_CHANGES} SELECT DISTINCT subscription FROM named",
        [plans_by_price(plan_of_price)],
    )


def drop_own_routing_changes(connection: Connection, *, keeping: Iterable[str]) -> None:
    """Deletes the changes that this transaction noted, except for the subscriptions given."""
    connection.execute(
        "DELETE FROM routing_changes"
        " WHERE noted_by = pg_current_xact_id() AND subscription <> ALL(%s::text[])",
        [text_array(keeping)],
    )


def routing_changes(
    connection: Connection,
    concerning: Iterable[str] | None,
    *,
    noted_by: Literal["anyone", "this transaction", "others"],
    retry_failed: bool,
    after: int = 0,
) -> list[RoutingChange]:
    """Returns the next page of changes; given subscriptions, only those of their customers."""
    query = f"""
        SELECT id, subscription FROM routing_changes r
        WHERE id > %(after)s AND {_NOTED_BY[noted_by]} AND (failure IS NULL OR %(retry_failed)s)
          AND (%(concerning)s::text[] IS NULL
               OR (SELECT customer FROM subscriptions WHERE id = r.subscription) = ANY(ARRAY(
                   SELECT customer FROM subscriptions WHERE id = ANY(%(concerning)s::text[]))))
        ORDER BY id LIMIT {_CHANGES_PER_PASS}
    """
    chosen = None if concerning is None else text_array(concerning)
    scope = {"concerning": chosen, "retry_failed": retry_failed, "after": after}
    return fetch_all(connection, RoutingChange, query, scope)


def disown_routing_changes(connection: Connection) -> list[RoutingChange]:
    """Returns the changes that this transaction noted, which from now on count as anyone's."""
    query = (
        "UPDATE routing_changes SET noted_by = NULL"
        " WHERE noted_by = pg_current_xact_id() RETURNING id, subscription"
    )
    return fetch_all(connection, RoutingChange, query)


def delete_routing_changes(connection: Connection, ids: list[int]) -> None:
    connection.execute("DELETE FROM routing_changes WHERE id = ANY(%s)", [ids])


def note_routing_failure(connection: Connection, change: int, failure: str) -> None:
    connection.execute("UPDATE routing_changes SET failure = %s WHERE id = %s", [failure, change])


def routing_failures(connection: Connection, limit: int) -> list[RoutingFailure]:
    query = (
        "SELECT s.id AS subscription, s.customer, min(r.failure) AS failure"
        " FROM routing_changes r JOIN subscriptions s ON s.id = r.subscription"
        " WHERE r.failure IS NOT NULL GROUP BY s.id ORDER BY s.id LIMIT %s"
    )
    return fetch_all(connection, RoutingFailure, query, [limit])
