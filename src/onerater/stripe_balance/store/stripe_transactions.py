"""Stripe's balance transactions. The schema posts each to the journal as it is stored."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_column

TransactionKind = Literal["collection", "fee", "payout", "unknown"]

# What of a row is debited to suspense, less what is credited.
IN_SUSPENSE = """
    fee_unknown + CASE WHEN balance_type <> 'payments' THEN amount - fee ELSE 0 END
    - CASE WHEN kind = 'unknown' THEN amount ELSE 0 END
"""


class Transaction(NamedTuple):
    """The schema explains each column."""

    id: str
    type: str
    category: str
    kind: TransactionKind
    balance_type: str
    created_at: datetime
    day: date
    currency: str
    amount: Decimal
    fee: Decimal
    fee_tax: Decimal
    fee_unknown: Decimal
    description: str | None
    source: str | None
    source_amount: Decimal
    source_currency: str
    stripe_invoice: str | None = None


_COLUMNS = ", ".join(Transaction._fields)


def stored_among(connection: Connection, ids: Iterable[str]) -> set[str]:
    query = "SELECT id FROM stripe_transactions WHERE id = ANY(%s::text[])"
    return set(fetch_column(connection, str, query, [text_array(ids)], prepare=False))


def store_transactions(connection: Connection, transactions: Sequence[Transaction]) -> int:
    """Stores those that are new, each with our copy of its invoice, and returns how many."""
    return connection.execute(
        f"""
        INSERT INTO stripe_transactions ({_COLUMNS}, invoice)
        SELECT {_COLUMNS}, (SELECT s.invoice FROM stripe_invoices s WHERE s.id = t.stripe_invoice)
        FROM json_populate_recordset(NULL::stripe_transactions, %s) t ON CONFLICT (id) DO NOTHING
        """,
        [as_json(each._asdict() for each in transactions)],
        prepare=False,
    ).rowcount


def claim_transactions(connection: Connection) -> None:
    """Gives transactions the invoices that have been recorded since they were stored."""
    connection.execute(
        """
        UPDATE stripe_transactions t SET invoice = s.invoice FROM stripe_invoices s
        WHERE t.invoice IS NULL AND s.id = t.stripe_invoice AND s.invoice IS NOT NULL
        """,
        prepare=False,
    )
