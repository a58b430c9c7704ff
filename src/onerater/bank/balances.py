"""Noticing, from balances, that entries or whole statements are missing."""

from collections.abc import Sequence
from datetime import date

from onerater.bank.readers import Statement
from onerater.core.db.pool import Connection
from onerater.receivables.settling import money_text

# A statement that no other leads into, and the one before it. Overlapping ones prove nothing.
_GAPS = """
    SELECT b.*, earlier.closing AS earlier_closing, earlier.last_date AS earlier_date
    FROM bank_balances b, LATERAL (
        SELECT * FROM bank_balances e
        WHERE (e.account, e.currency) = (b.account, b.currency) AND e.first_date < b.first_date
        ORDER BY e.last_date DESC LIMIT 1) earlier
    WHERE b.account = ANY(%s) AND earlier.last_date < b.first_date AND NOT EXISTS (
        SELECT FROM bank_balances e
        WHERE (e.account, e.currency, e.closing) = (b.account, b.currency, b.opening))
    ORDER BY b.account, b.first_date
"""


def store_balances(
    connection: Connection, file_id: int | None, statements: Sequence[Statement]
) -> list[str]:
    """Words each gap within these statements. Without a file, they are stored already."""
    warnings = []
    for each in statements:
        if each.unexplained and each.currency:
            warnings.append(
                f"{each.account}: the balances of statement {each.identifier or each.format} "
                f"differ from its entries by {money_text(each.unexplained, each.currency)}."
            )
        if file_id and (days := balanced_days(each)):
            connection.execute(
                "INSERT INTO bank_balances VALUES (%s, %s, %s, %s, %s, %s, %s)"
                " ON CONFLICT DO NOTHING",
                [each.account, each.currency, *days, each.opening, each.closing, file_id],
            )
    return warnings


def balanced_days(statement: Statement) -> tuple[date, ...]:
    """Its first and last day, if it has a balance at each end."""
    days = [entry.booking_date for entry in statement.entries]
    is_balanced = days and statement.currency and statement.unexplained is not None
    return (min(days), max(days)) if is_balanced else ()


def find_gaps(connection: Connection, accounts: list[str], days: set[date]) -> list[str]:
    """Words each gap next to a statement that begins or ends on one of these days."""
    return [
        f"{gap.account}: the balance moved by "
        f"{money_text(gap.opening - gap.earlier_closing, gap.currency)} between "
        f"{gap.earlier_date} and {gap.first_date}. Import the statements for those days."
        for gap in connection.execute(_GAPS, [accounts])
        if days & {gap.first_date, gap.earlier_date}
    ]
