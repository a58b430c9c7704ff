"""Setting subscriptions aside, so that the sweep passes over them, and taking them up again."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from pydantic import BaseModel

from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.subscriptions.model import Why
from onerater.subscriptions.store.subscriptions.due import CHOSEN, Scope

_AMONG_THOSE_DUE = f"current_period_end <= %(until)s AND {CHOSEN}"


class SetAside(BaseModel):
    subscription: str
    why: Why
    reason: str


def list_set_aside(connection: Connection, scope: Scope) -> list[SetAside]:
    """Returns those that are due but set aside."""
    query = f"""
        SELECT id AS subscription, set_aside AS why, set_aside_reason AS reason FROM subscriptions
        WHERE set_aside IS NOT NULL AND {_AMONG_THOSE_DUE} ORDER BY id
    """
    return fetch_all(connection, SetAside, query, scope.parameters())


def set_aside(connection: Connection, ids: Iterable[str], why: Why, reason: str) -> None:
    """Sets aside those of them that are ours. Only `held` replaces an earlier reason."""
    connection.execute(
        "UPDATE subscriptions SET set_aside = %s, set_aside_reason = %s"
        " WHERE id = ANY(%s::text[]) AND stripe_sub_id IS NULL"
        " AND (set_aside IS NULL OR %s)",
        [why, reason, text_array(ids), why == "held"],
    )


def set_aside_for_approval(connection: Connection, reasons: Mapping[str, str]) -> None:
    """Sets each aside with its own reason. The caller holds their locks."""
    rows = as_json({"id": name, "reason": reason} for name, reason in reasons.items())
    connection.execute(
        """
        UPDATE subscriptions s SET set_aside = 'approval', set_aside_reason = n.reason
        FROM json_to_recordset(%s) AS n (id text, reason text)
        WHERE s.id = n.id AND s.id = ANY(%s::text[])
        """,
        [rows, text_array(reasons)],
    )


def release(connection: Connection, subscription_id: str) -> None:
    """Takes it up again whatever the reason, and allows back-billing."""
    connection.execute(
        "UPDATE subscriptions SET set_aside = NULL, set_aside_reason = NULL,"
        " may_back_bill = true WHERE id = %s",
        [subscription_id],
    )


def take_up_again(
    connection: Connection,
    scope: Scope,
    *,
    include_behind: bool,
    but_not: Iterable[str],
    now: datetime,
) -> None:
    """Takes up those that are due and had failed, and those with nothing left to approve.

    `include_behind` also allows back-billing, and has all that wait for approval checked again.
    """
    connection.execute(
        f"""
        UPDATE subscriptions SET set_aside = NULL, set_aside_reason = NULL,
                                 may_back_bill = may_back_bill OR %(behind)s
        WHERE id IN (
            SELECT id FROM subscriptions
            WHERE set_aside IS NOT NULL AND {CHOSEN} AND CASE set_aside
                WHEN 'failed' THEN current_period_end <= %(until)s
                WHEN 'behind' THEN current_period_end <= %(until)s AND %(behind)s
                WHEN 'approval' THEN CASE WHEN current_period_end <= %(until)s THEN %(behind)s
                                          ELSE current_period_end > %(now)s END END
              AND id NOT IN (SELECT unnest(%(but_not)s::text[]))
            ORDER BY id FOR NO KEY UPDATE)
        """,
        scope.parameters() | {"behind": include_behind, "but_not": text_array(but_not), "now": now},
    )


def allow_back_billing(connection: Connection, subscription_id: str) -> None:
    """Lets the worker bill it however far behind it is."""
    query = "UPDATE subscriptions SET may_back_bill = true WHERE id = %s"
    connection.execute(query, [subscription_id])
