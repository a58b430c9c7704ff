"""Stripe's invoices with a status or a billing reason that this version does not handle."""

from datetime import datetime
from typing import Literal

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_column
from onerater.stripe.payloads.invoices import StripeInvoice

UnknownField = Literal["status", "billing reason"]


def save(
    connection: Connection,
    invoice: StripeInvoice,
    field: UnknownField,
    subscription: str,
    now: datetime,
) -> None:
    value = invoice.status if field == "status" else invoice.reason
    connection.execute(
        "INSERT INTO stripe_unknown_invoices VALUES (%s, %s, %s, %s, %s, %s)"
        " ON CONFLICT (id, field) DO UPDATE"
        " SET value = excluded.value, seen_at = excluded.seen_at",
        [invoice.id, field, value, subscription, invoice.customer, now],
    )


def forget_status(connection: Connection, id: str) -> list[str]:
    """Forgets that the invoice's status was unknown, and returns its subscription if it was."""
    query = """
        DELETE FROM stripe_unknown_invoices WHERE id = %s AND field = 'status'
        RETURNING subscription
    """
    return fetch_column(connection, str, query, [id])
