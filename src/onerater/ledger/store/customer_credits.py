"""The customer_credits table, which only the schema's triggers write, from the ledger."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.rating.raters import Rater


class _Credit(NamedTuple):
    customer: str
    currency: str
    balance: Decimal


def credit_balances(
    connection: Connection, customers: Iterable[str], *, lock: bool, holder: Rater = "onerater"
) -> dict[tuple[str, str], Decimal]:
    """Returns the credit in our ledger, or in Stripe's, by customer and currency."""
    rows = fetch_all(
        connection,
        _Credit,
        "SELECT customer, currency, balance FROM customer_credits"
        " WHERE customer = ANY(%s::text[]) AND holder = %s AND balance > 0"
        f" ORDER BY customer, currency {'FOR UPDATE' if lock else ''}",
        [text_array(customers), holder],
    )
    return {(row.customer, row.currency): row.balance for row in rows}
