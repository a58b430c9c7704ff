"""The foreign_balances table: a cache of each customer's valued postings, summed by account."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from onerater.catalog.accounts import Account
from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_pairs


class Holding(NamedTuple):
    customer: str
    currency: str
    account: Account


@dataclass(slots=True)
class Balance:
    """Debits less credits, in their own currency and in the accounting one."""

    amount: Decimal = Decimal(0)
    accounting_amount: Decimal = Decimal(0)


def load_balances(
    connection: Connection, customers: Iterable[str], accounting: str
) -> dict[Holding, Balance]:
    query = """
        SELECT customer, currency, account, amount, accounting_amount FROM foreign_balances
        WHERE customer = ANY(%s::text[]) AND accounting_currency = %s
    """
    return dict(
        fetch_pairs(connection, Holding, Balance, query, [text_array(customers), accounting])
    )


def save_balances(
    connection: Connection, balances: dict[Holding, Balance], accounting: str
) -> None:
    rows = (
        holding._asdict() | {"amount": each.amount, "worth": each.accounting_amount}
        for holding, each in balances.items()
    )
    connection.execute(
        """
        INSERT INTO foreign_balances
        SELECT customer, currency, account, %s, amount, worth FROM json_to_recordset(%s)
            AS b (customer text, currency text, account text, amount numeric, worth numeric)
        ON CONFLICT (customer, currency, account, accounting_currency) DO UPDATE
        SET amount = excluded.amount, accounting_amount = excluded.accounting_amount
        """,
        [accounting, as_json(rows)],
    )
