"""Plain reads."""

from collections.abc import Iterable
from dataclasses import fields
from datetime import datetime

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column, fetch_value, find_value
from onerater.core.paging import contains_pattern
from onerater.subscriptions.model import Subscription

# The fields that come from other tables start out as empty lists.
_READ = [each.name for each in fields(Subscription) if each.default_factory is not list]
COLUMNS = tuple(name for name in _READ if name not in ("has_prepaid", "has_kept_prices"))
# Read with the row, so that having neither costs a rating no further statement.
_ROWS = f"""
    SELECT {", ".join(_READ)} FROM subscriptions s, LATERAL (SELECT (
        SELECT true FROM prepaid_grants g WHERE (g.customer, g.currency) = (s.customer, s.currency)
        LIMIT 1) IS NOT NULL AS has_prepaid, (
        SELECT true FROM kept_prices k WHERE k.subscription = s.id
        LIMIT 1) IS NOT NULL AS has_kept_prices) others
    WHERE id = ANY(%s::text[]) ORDER BY id
"""


def subscription_rows(connection: Connection, ids: Iterable[str]) -> list[Subscription]:
    """Returns them in order of id, without what `load_subscriptions` adds from other tables."""
    return fetch_all(connection, Subscription, _ROWS, [text_array(ids)])


def subscription_exists(connection: Connection, subscription_id: str) -> bool:
    query = "SELECT EXISTS (SELECT FROM subscriptions WHERE id = %s)"
    return fetch_value(connection, bool, query, [subscription_id])


def subscription_zone(connection: Connection, subscription_id: str | None) -> str | None:
    query = "SELECT timezone FROM subscriptions WHERE id = %s"
    return find_value(connection, str, query, [subscription_id])


def usage_closed_through(connection: Connection, subscription_id: str) -> datetime:
    query = "SELECT usage_closed_through FROM subscriptions WHERE id = %s"
    return fetch_value(connection, datetime, query, [subscription_id])


def ids_of_customer(connection: Connection, customer: str) -> list[str]:
    query = "SELECT id FROM subscriptions WHERE customer = %s"
    return fetch_column(connection, str, query, [customer])


def live_ids_of_customer(connection: Connection, customer: str) -> list[str]:
    """Returns the ids of those that are not canceled."""
    query = "SELECT id FROM subscriptions WHERE customer = %s AND status <> 'canceled'"
    return fetch_column(connection, str, query, [customer])


def ids_with_blocked_usage(connection: Connection) -> list[str]:
    query = "SELECT id FROM subscriptions WHERE blocked_reason IS NOT NULL ORDER BY 1"
    return fetch_column(connection, str, query)


def ids_with_a_threshold(connection: Connection, after: str, limit: int) -> list[str]:
    """Returns, in order, those with a spend threshold that have not ended."""
    query = (
        "SELECT id FROM subscriptions WHERE spend_threshold IS NOT NULL AND id > %s"
        " AND NOT has_ended(status) ORDER BY id LIMIT %s"
    )
    return fetch_column(connection, str, query, [after, limit], prepare=False)


def search_ids(
    connection: Connection,
    *,
    limit: int,
    after: str | None = None,
    customer: str | None = None,
    rater: str | None = None,
    status: str | None = None,
    set_aside: bool = False,
    search: str | None = None,
) -> list[str]:
    """Returns the first ids, in order, that pass every filter that is given."""
    filters = {
        "id > %s": after,
        "customer = %s": customer,
        "(stripe_sub_id IS NULL) = (%s = 'onerater')": rater,
        "status = %s": status,
        "set_aside IS NOT NULL AND %s": set_aside,
        "concat_ws(' ', id, customer, stripe_sub_id) ILIKE %s": search and contains_pattern(search),
    }
    chosen = {condition: value for condition, value in filters.items() if value}
    return fetch_column(
        connection,
        str,
        f"SELECT id FROM subscriptions WHERE {' AND '.join(chosen) or 'true'} ORDER BY id LIMIT %s",
        [*chosen.values(), limit],
        # The best index depends on the rater and the status that are asked for.
        prepare=False,
    )
