"""The `stripe_purchases` table: prepaid credit whose invoice Stripe is still to issue."""

from datetime import datetime
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_one


class Purchase(NamedTuple):
    grant_id: str
    stripe_customer: str
    stripe_sub_id: str
    stripe_invoice: str | None


def insert(connection: Connection, purchase: Purchase, look_at: datetime) -> None:
    query = "INSERT INTO stripe_purchases VALUES (%s, %s, %s, %s, %s)"
    connection.execute(query, [*purchase, look_at])


def find(connection: Connection, grant_id: str) -> Purchase | None:
    query = f"SELECT {', '.join(Purchase._fields)} FROM stripe_purchases WHERE grant_id = %s"
    return find_one(connection, Purchase, query, [grant_id])


def choose_draft(connection: Connection, grant_id: str, stripe_invoice: str) -> bool:
    """Names the only draft that may be finalised, and returns False if another is named."""
    query = (
        "UPDATE stripe_purchases SET stripe_invoice = %s"
        " WHERE grant_id = %s AND stripe_invoice IS NULL"
    )
    return bool(connection.execute(query, [stripe_invoice, grant_id]).rowcount)


def forget_draft(connection: Connection, grant_id: str, stripe_invoice: str) -> None:
    query = (
        "UPDATE stripe_purchases SET stripe_invoice = NULL"
        " WHERE grant_id = %s AND stripe_invoice = %s"
    )
    connection.execute(query, [grant_id, stripe_invoice])


def delete(connection: Connection, grant_id: str) -> None:
    connection.execute("DELETE FROM stripe_purchases WHERE grant_id = %s", [grant_id])
