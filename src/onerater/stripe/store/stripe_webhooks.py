"""The outcome of each event that Stripe has sent."""

from datetime import datetime
from typing import Literal, NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_value, find_one, find_value

WebhookState = Literal["done", "ignored", "failed", "unusable"]

# Those that failed, and that no reconciliation has made up for.
STILL_FAILING = """
    SELECT FROM stripe_webhooks, stripe_progress
    WHERE state = 'failed' AND coalesce(received_at > reconciled_at, true)
"""


class Webhook(NamedTuple):
    seq: int
    id: str
    type: str
    object_id: str | None
    state: WebhookState
    detail: str
    attempts: int
    received_at: datetime


_SELECT = f"SELECT {', '.join(Webhook._fields)} FROM stripe_webhooks"


def find(connection: Connection, id: str) -> Webhook | None:
    return find_one(connection, Webhook, f"{_SELECT} WHERE id = %s", [id])


def newest(
    connection: Connection, state: WebhookState | None, before_seq: int | None, limit: int
) -> list[Webhook]:
    query = f"""
        {_SELECT} WHERE (%(state)s::text IS NULL OR state = %(state)s)
          AND (%(before)s::bigint IS NULL OR seq < %(before)s)
        ORDER BY seq DESC LIMIT %(limit)s
    """
    parameters = {"state": state, "before": before_seq, "limit": limit}
    return fetch_all(connection, Webhook, query, parameters, prepare=False)


def has_received_since(connection: Connection, instant: datetime) -> bool:
    query = "SELECT 1 FROM stripe_webhooks WHERE received_at > %s LIMIT 1"
    return find_value(connection, int, query, [instant]) is not None


def record_attempt(
    connection: Connection,
    id: str,
    type: str,
    object_id: str | None,
    state: WebhookState,
    detail: str,
    now: datetime,
) -> int:
    """Stores how this delivery ended, and returns how many there have been."""
    query = """
        INSERT INTO stripe_webhooks AS w (id, type, object_id, state, detail, received_at)
        VALUES (%s, %s, %s, %s, %s, %s)
        ON CONFLICT (id) DO UPDATE
        SET state = excluded.state, detail = excluded.detail, attempts = w.attempts + 1
        RETURNING attempts
    """
    return fetch_value(connection, int, query, [id, type, object_id, state, detail, now])


def forget_before(connection: Connection, instant: datetime) -> None:
    connection.execute("DELETE FROM stripe_webhooks WHERE received_at < %s", [instant])
