"""The `prepaid_grants` table. The schema keeps its balances, and writes its ledger.

Grants are locked after subscription rows and before the number series, always in order of id.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from onerater.core.db.bulk import copy_rows, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_one
from onerater.rating.prepaid import Credit

GrantKind = Literal["bought", "given", "recurring"]

_LOCK = " FOR NO KEY UPDATE"
_CREDITS = """
    SELECT id, customer, currency, starts_at, expires_at, subscription,
           amount - drawn - greatest(called_back, refunded) AS available
    FROM prepaid_grants WHERE id = ANY(%(named)s::text[] || ARRAY(
        SELECT g.id FROM unnest(%(customers)s::text[]) AS c (id), LATERAL (
            SELECT id FROM prepaid_grants
            WHERE customer = c.id AND remaining + expired > 0
              AND coalesce(expires_at > %(since)s, true) OFFSET 0) g))
    ORDER BY id
"""
# A running period may still draw on a grant that it overlaps, and so may one not yet rated.
_EXPIRE = """
    UPDATE prepaid_grants SET is_expired = true, changed_at = %(now)s WHERE id = ANY(ARRAY(
        SELECT id FROM prepaid_grants g
        WHERE NOT is_expired AND expires_at <= %(until)s AND NOT EXISTS (
            SELECT FROM subscriptions s
            WHERE (s.customer, s.currency) = (g.customer, g.currency) AND (
                NOT has_ended(s.status) AND s.usage_closed_through < g.expires_at
                OR EXISTS (SELECT FROM usage_periods p
                           WHERE p.subscription = s.id AND NOT p.is_rated
                             AND p.period_start < g.expires_at AND p.period_end > g.starts_at))
            OFFSET 0)
        LIMIT %(limit)s FOR NO KEY UPDATE SKIP LOCKED))
"""


class NewGrantRow(NamedTuple):
    id: str
    customer: str
    currency: str
    kind: GrantKind
    amount: Decimal
    price: Decimal | None
    starts_at: datetime
    expires_at: datetime | None
    subscription: str | None
    note: str | None
    created_at: datetime


class Grant(NamedTuple):
    """The schema explains each column."""

    id: str
    customer: str
    currency: str
    kind: GrantKind
    amount: Decimal
    price: Decimal | None
    starts_at: datetime
    expires_at: datetime | None
    subscription: str | None
    note: str | None
    created_at: datetime
    is_in_force: bool
    is_expired: bool
    drawn: Decimal
    called_back: Decimal
    refunded: Decimal
    withdrawn: Decimal
    expired: Decimal
    remaining: Decimal


_GRANTS = f"SELECT {', '.join(Grant._fields)} FROM prepaid_grants"


def insert_grants(connection: Connection, grants: Sequence[NewGrantRow]) -> None:
    columns = ", ".join((*NewGrantRow._fields, "changed_at", "is_in_force"))
    rows = [(*grant, grant.created_at, grant.kind != "bought") for grant in grants]
    copy_rows(connection, "prepaid_grants", columns, rows)


def credits_of(
    connection: Connection,
    customers: Iterable[str],
    since: datetime,
    named: Iterable[str],
    *,
    lock: bool,
) -> list[Credit]:
    """Returns the customers' grants that can pay for usage after `since`, and those `named`."""
    parameters = {"customers": text_array(customers), "since": since, "named": text_array(named)}
    query = _CREDITS + _LOCK * lock
    return fetch_all(connection, Credit, query, parameters, binary=True)


def lock_grants_behind(connection: Connection, subscription: str) -> None:
    """Locks all that it could draw on, for a caller that takes the series before it rates."""
    connection.execute(
        "SELECT FROM prepaid_grants"
        f" WHERE customer = (SELECT customer FROM subscriptions WHERE id = %s) ORDER BY id{_LOCK}",
        [subscription],
    )


def lock_grant_billed_on(connection: Connection, invoice_id: int) -> Grant | None:
    query = f"{_GRANTS} WHERE id = (SELECT grant_id FROM prepaid_invoices WHERE invoice = %s)"
    return find_one(connection, Grant, query + _LOCK, [invoice_id])


def find_grant(connection: Connection, grant_id: str, *, lock: bool = False) -> Grant | None:
    return find_one(connection, Grant, f"{_GRANTS} WHERE id = %s{_LOCK * lock}", [grant_id])


def grants_of(connection: Connection, customer: str) -> list[Grant]:
    """Returns all of the customer's grants, oldest first."""
    query = f"{_GRANTS} WHERE customer = %s ORDER BY created_at, starts_at, id"
    return fetch_all(connection, Grant, query, [customer])


def call_back(connection: Connection, grant_id: str, amount: Decimal, now: datetime) -> None:
    """Sets how much of the grant may no longer be drawn."""
    connection.execute(
        "UPDATE prepaid_grants SET called_back = greatest(called_back, %s), changed_at = %s"
        " WHERE id = %s",
        [amount, now, grant_id],
    )


def expire_some(connection: Connection, until: datetime, now: datetime, limit: int) -> int:
    """Writes off grants that had expired by `until`, and returns how many. It waits for nobody."""
    parameters = {"until": until, "now": now, "limit": limit}
    return connection.execute(_EXPIRE, parameters, prepare=False).rowcount
