"""Subscriptions that the sweep passes over, so that the rest go on."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from onerater.catalog.pricebook import PriceBook
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.subscriptions.calendar import seat_period_at
from onerater.subscriptions.model import Subscription
from onerater.taxes.waiting import waiting_for_tax

Why = Literal["held", "behind", "failed"]

FAR_BEHIND = "It has never been billed here, and is more than one period behind."

_AMONG_THOSE_DUE = """
    current_period_end <= %(until)s AND (%(only)s::text[] IS NULL OR id = ANY(%(only)s::text[]))
"""


class SetAside(BaseModel):
    subscription: str
    why: Why
    reason: str


def set_aside(connection: Connection, ids: Sequence[str], why: Why, reason: str) -> None:
    connection.execute(
        "UPDATE subscriptions SET set_aside = %s, set_aside_reason = %s"
        " WHERE id = ANY(%s::text[]) AND stripe_sub_id IS NULL"
        " AND (set_aside IS NULL OR %s)",
        [why, reason, text_array(ids), why == "held"],
    )


def retry_set_aside(
    connection: Connection, until: datetime, only: Sequence[str] | None, *, include_behind: bool
) -> None:
    """A failure's cause may have gone. A person's hold is never lifted here."""
    # Many may wait for their tax, and the worker would fail on each of them on every pass.
    unmended = [] if include_behind else waiting_for_tax(connection)
    connection.execute(
        f"""
        UPDATE subscriptions SET set_aside = NULL, set_aside_reason = NULL,
                                 may_back_bill = may_back_bill OR %(behind)s
        WHERE id IN (
            SELECT id FROM subscriptions
            WHERE (set_aside = 'failed' OR (set_aside = 'behind' AND %(behind)s))
              AND id NOT IN (SELECT unnest(%(unmended)s::text[]))
              AND {_AMONG_THOSE_DUE} ORDER BY id FOR NO KEY UPDATE)
        """,
        {
            "until": until,
            "only": only and text_array(only),
            "behind": include_behind,
            "unmended": text_array(unmended),
        },
    )


def is_far_behind(subscription: Subscription, book: PriceBook, now: datetime) -> bool:
    """An import that forgot `billed_through` must not mail a customer years of invoices."""
    if subscription.may_back_bill:
        return False
    return seat_period_at(subscription, book, subscription.current_period_end).end <= now


def without_those_far_behind(
    connection: Connection, book: PriceBook, subscriptions: Sequence[Subscription], now: datetime
) -> list[Subscription]:
    behind = {s.id for s in subscriptions if is_far_behind(s, book, now)}
    if behind:
        set_aside(connection, sorted(behind), "behind", FAR_BEHIND)
    return [subscription for subscription in subscriptions if subscription.id not in behind]


def list_set_aside(
    connection: Connection, until: datetime, only: Sequence[str] | None
) -> list[SetAside]:
    rows = connection.execute(
        "SELECT id, set_aside, set_aside_reason FROM subscriptions"
        f" WHERE set_aside IS NOT NULL AND {_AMONG_THOSE_DUE} ORDER BY id",
        {"until": until, "only": only and text_array(only)},
    )
    return [SetAside(subscription=r.id, why=r.set_aside, reason=r.set_aside_reason) for r in rows]
