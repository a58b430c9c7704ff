"""Noticing, from balances, that entries or whole statements are missing."""

from collections.abc import Sequence

from onerater.bank.readers import Statement
from onerater.db.pool import Connection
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


def check_balances(connection: Connection, statements: Sequence[Statement]) -> list[str]:
    """Stores the balances, and words each gap in or next to these statements."""
    warnings, days = [], set()
    for each in statements:
        if each.unexplained and each.currency:
            warnings.append(
                f"{each.account}: the balances of statement {each.identifier or each.format} "
                f"differ from its entries by {money_text(each.unexplained, each.currency)}."
            )
        dates = [entry.booking_date for entry in each.entries]
        if dates and each.currency and each.unexplained is not None:
            days |= {min(dates), max(dates)}
            connection.execute(
                "INSERT INTO bank_balances VALUES (%s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
                [each.account, each.currency, min(dates), max(dates), each.opening, each.closing],
            )
    for gap in connection.execute(_GAPS, [list({each.account for each in statements})]):
        if days & {gap.first_date, gap.earlier_date}:
            moved = money_text(gap.opening - gap.earlier_closing, gap.currency)
            warnings.append(
                f"{gap.account}: the balance moved by {moved} between {gap.earlier_date} and "
                f"{gap.first_date}. Import the statements for those days."
            )
    return warnings
