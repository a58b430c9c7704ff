"""The `kept_prices` table: who stays on an earlier catalog's prices. Only an end ever changes."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column
from onerater.subscriptions.model import KeptPrices

# Prices that are kept already stay; where an end is set for them, these follow it.
# One that moves to us reads as canceled from its end in Stripe until we have taken it over.
_KEEP = """
    INSERT INTO kept_prices (subscription, plan, catalog_version, starts_at)
    SELECT had.subscription, had.plan, %(version)s, greatest(%(now)s, max(k.ends_at))
    FROM (
        SELECT subscription, unnest(plans) AS plan FROM (
            SELECT subscription, plan || extra_plans AS plans,
                   lead(starts_at) OVER (PARTITION BY subscription ORDER BY starts_at, id) AS until
            FROM terms) t
        WHERE until IS NULL OR until > %(now)s) had
    JOIN subscriptions s ON s.id = had.subscription AND (s.status <> 'canceled' OR s.id IN (
        SELECT subscription FROM rater_moves WHERE state IN ('ready', 'sent')))
    LEFT JOIN kept_prices k ON (k.subscription, k.plan) = (had.subscription, had.plan)
    WHERE had.plan = ANY(%(plans)s::text[])
    GROUP BY 1, 2 HAVING count(k.id) = count(k.ends_at)
    RETURNING subscription
"""


def keep_prices(connection: Connection, plans: Iterable[str], version: int, now: datetime) -> int:
    """Keeps on that version all who have these plans now or soon, and returns their number."""
    parameters = {"plans": text_array(plans), "version": version, "now": now}
    return len(set(fetch_column(connection, str, _KEEP, parameters, prepare=False)))


def kept_prices_of(connection: Connection, subscriptions: Iterable[str]) -> list[KeptPrices]:
    """Returns them oldest first."""
    query = """
        SELECT id, subscription, plan, catalog_version, starts_at, ends_at FROM kept_prices
        WHERE subscription = ANY(%s::text[]) ORDER BY id
    """
    return fetch_all(connection, KeptPrices, query, [text_array(subscriptions)])


def ids_keeping_prices(
    connection: Connection, subscription: str | None, plan: str | None, now: datetime
) -> list[str]:
    """Returns, in order, those that have not ended and still keep prices. None is no filter."""
    query = """
        SELECT DISTINCT s.id FROM kept_prices k JOIN subscriptions s ON s.id = k.subscription
        WHERE s.status <> 'canceled' AND (k.ends_at IS NULL OR k.ends_at > %(now)s)
          AND (%(id)s::text IS NULL OR s.id = %(id)s)
          AND (%(plan)s::text IS NULL OR k.plan = %(plan)s)
        ORDER BY 1
    """
    parameters = {"id": subscription, "plan": plan, "now": now}
    return fetch_column(connection, str, query, parameters, prepare=False)


def set_ends(connection: Connection, ends: Mapping[int, datetime]) -> None:
    """Sets the ends of rows, by id. The caller holds their subscriptions' locks."""
    connection.execute(
        """
        UPDATE kept_prices k SET ends_at = n.ends_at
        FROM json_to_recordset(%s) AS n (id bigint, ends_at timestamptz)
        WHERE k.id = n.id AND k.id = ANY(%s::bigint[])
        """,
        [as_json({"id": id, "ends_at": end} for id, end in ends.items()), list(ends)],
    )
