"""The opening and closing balance of each imported statement that has both."""

from datetime import date
from decimal import Decimal
from typing import NamedTuple

from onerater.bank.readers import Statement
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all


class Gap(NamedTuple):
    account: str
    currency: str
    earlier_date: date
    first_date: date
    moved: Decimal


def add_balances(
    connection: Connection, file_id: int, statement: Statement, first_day: date, last_day: date
) -> None:
    balances = statement.opening, statement.closing
    connection.execute(
        "INSERT INTO bank_balances VALUES (%s, %s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
        [statement.account, statement.currency, first_day, last_day, *balances, file_id],
    )


def gaps_in(connection: Connection, accounts: list[str]) -> list[Gap]:
    """Returns the gap before each statement that no other leads into. Overlaps prove nothing."""
    query = """
        SELECT b.account, b.currency, earlier.last_date AS earlier_date, b.first_date,
               b.opening - earlier.closing AS moved
        FROM bank_balances b, LATERAL (
            SELECT * FROM bank_balances e
            WHERE (e.account, e.currency) = (b.account, b.currency) AND e.first_date < b.first_date
            ORDER BY e.last_date DESC LIMIT 1) earlier
        WHERE b.account = ANY(%s) AND earlier.last_date < b.first_date AND NOT EXISTS (
            SELECT FROM bank_balances e
            WHERE (e.account, e.currency, e.closing) = (b.account, b.currency, b.opening))
        ORDER BY b.account, b.first_date
    """
    return fetch_all(connection, Gap, query, [accounts])
