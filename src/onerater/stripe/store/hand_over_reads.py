"""Reads of hand-overs and their lines. `hand_overs.py` writes them, and explains their states."""

from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from onerater.core.db.planner import looked_up
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column, fetch_value, find_value
from onerater.stripe.store.hand_overs import (
    OPEN_ON_INVOICE,
    THEIR_INVOICES,
    THEIR_LINES,
    THEIR_MEASUREMENTS,
    Correction,
    State,
)


class HandOver(NamedTuple):
    """One that adds lines to a draft."""

    id: UUID
    is_second_try: bool
    measurements: list[UUID]


class OpenLine(NamedTuple):
    measurement: UUID
    stripe_item_id: str | None
    invoice_created_at: datetime


def on_invoice(connection: Connection, stripe_invoice: str, state: State) -> list[HandOver]:
    """Returns the invoice's hand-overs in this state, oldest usage first."""
    query = f"""
        SELECT h.id, h.is_second_try, array_agg(m.id) AS measurements
        FROM hand_overs h, {THEIR_LINES}, {THEIR_MEASUREMENTS}
        WHERE h.stripe_invoice = %s AND h.state = %s
        GROUP BY h.id
        ORDER BY min(m.period_start), min(nullif(m.meter, '')), min(m.rate), min(m.part)
    """
    return fetch_all(connection, HandOver, query, [stripe_invoice, state])


def is_any_open(connection: Connection, stripe_invoice: str) -> bool:
    query = f"SELECT 1 FROM hand_overs WHERE {OPEN_ON_INVOICE} LIMIT 1"
    return find_value(connection, int, query, {"invoice": stripe_invoice}) is not None


def open_lines(connection: Connection, stripe_invoice: str) -> list[OpenLine]:
    """Returns the lines that were meant for this invoice and are still open, oldest first."""
    query = f"""
        SELECT m.id AS measurement, m.stripe_item_id, i.created_at AS invoice_created_at
        FROM hand_overs h, {THEIR_INVOICES}, {THEIR_LINES}, {THEIR_MEASUREMENTS}
        WHERE h.stripe_invoice = %s AND h.correction IS NULL AND l.outcome = 'open'
        ORDER BY m.period_start, nullif(m.meter, ''), m.rate, m.part
    """
    return fetch_all(connection, OpenLine, query, [stripe_invoice])


def count_lines(connection: Connection, stripe_invoice: str) -> int:
    query = f"SELECT count(*) FROM hand_overs h, {THEIR_LINES} WHERE h.stripe_invoice = %s"
    return fetch_value(connection, int, query, [stripe_invoice])


def final_refusal(connection: Connection, stripe_invoice: str) -> str | None:
    """Returns why Stripe refused a line for this invoice even when it was sent by itself."""
    query = """
        SELECT min(refusal) FILTER (WHERE is_second_try) FROM hand_overs WHERE stripe_invoice = %s
    """
    return find_value(connection, str, query, [stripe_invoice])


def subscriptions_on(connection: Connection, stripe_invoice: str) -> list[str]:
    query = "SELECT DISTINCT subscription FROM hand_overs WHERE stripe_invoice = %s"
    return fetch_column(connection, str, query, [stripe_invoice])


def open_measurements(connection: Connection, subscription: str) -> set[UUID]:
    query = f"""
        SELECT l.measurement FROM hand_overs h, {THEIR_LINES}
        WHERE h.subscription = %s AND h.state <> 'closed' AND l.outcome = 'open'
    """
    return set(fetch_column(connection, UUID, query, [subscription]))


def invoices_to_settle(
    connection: Connection, subscription: str, but_not: str, unread_since: datetime
) -> list[str]:
    """Returns the invoices on which the subscription has an open hand-over of lines."""
    query = f"""
        SELECT DISTINCT i.id FROM hand_overs h, {THEIR_INVOICES}
        WHERE h.subscription = %s AND h.state <> 'closed' AND h.correction IS NULL AND i.id <> %s
          AND (i.read_at IS NULL OR i.read_at < %s)
        ORDER BY 1
    """
    return fetch_column(connection, str, query, [subscription, but_not, unread_since])


def open_corrections(connection: Connection, subscription: str) -> list[Correction]:
    """Returns them in the order of sending: oldest first, and each one's first piece first."""
    query = f"""
        SELECT h.id, h.subscription, h.state, h.sent_at, m.meter, m.rate, m.period_start,
               h.correction AS measurement, h.stripe_invoice, h.credited_line AS stripe_line,
               h.credited_amount AS amount,
               EXISTS (SELECT FROM hand_over_lines WHERE hand_over = h.id) AS is_first
        FROM hand_overs h, {looked_up("measurements", "id = h.correction")} m
        WHERE h.subscription = %s AND state <> 'closed'
        ORDER BY created_at, correction, is_first DESC, credited_line
    """
    return fetch_all(connection, Correction, query, [subscription])
