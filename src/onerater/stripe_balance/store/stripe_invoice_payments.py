"""Which of Stripe's invoices each payment intent is for."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all


class _Link(NamedTuple):
    payment_intent: str
    stripe_invoice: str


def invoices_of_intents(connection: Connection, intents: Iterable[str]) -> dict[str, str]:
    query = """
        SELECT payment_intent, stripe_invoice FROM stripe_invoice_payments
        WHERE payment_intent = ANY(%s::text[])
    """
    return dict(fetch_all(connection, _Link, query, [text_array(intents)], prepare=False))


def store_invoices_of_intents(connection: Connection, invoices: Mapping[str, str]) -> None:
    connection.execute(
        "INSERT INTO stripe_invoice_payments SELECT * FROM unnest(%s::text[], %s::text[])"
        " ON CONFLICT DO NOTHING",
        [text_array(invoices), text_array(invoices.values())],
    )
