"""Noticing, from balances, that entries or whole statements are missing."""

from collections.abc import Sequence
from datetime import date

from onerater.bank.readers import Statement
from onerater.bank.store.bank_balances import add_balances, gaps_in
from onerater.core.db.pool import Connection
from onerater.receivables.settling import money_text


def store_balances(
    connection: Connection, file_id: int | None, statements: Sequence[Statement]
) -> list[str]:
    """Stores the statements' balances, and returns a warning for each that does not add up.

    Without a file, they are stored already.
    """
    warnings = []
    for each in statements:
        if each.unexplained and each.currency:
            warnings.append(
                f"{each.account}: the balances of statement {each.identifier or each.format} "
                f"differ from its entries by {money_text(each.unexplained, each.currency)}."
            )
        if file_id and (days := balanced_days(each)):
            add_balances(connection, file_id, each, *days)
    return warnings


def balanced_days(statement: Statement) -> tuple[date, ...]:
    """Returns its first and last day, if it has a balance at each end."""
    days = [entry.booking_date for entry in statement.entries]
    is_balanced = days and statement.currency and statement.unexplained is not None
    return (min(days), max(days)) if is_balanced else ()


def find_gaps(connection: Connection, accounts: list[str], days: set[date]) -> list[str]:
    """Warns of each gap next to a statement that begins or ends on one of these days."""
    return [
        f"{gap.account}: the balance moved by "
        f"{money_text(gap.moved, gap.currency)} between "
        f"{gap.earlier_date} and {gap.first_date}. Import the statements for those days."
        for gap in gaps_in(connection, accounts)
        if days & {gap.first_date, gap.earlier_date}
    ]
