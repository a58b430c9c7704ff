"""Shorthand for reading the journal."""

from datetime import date

from onerater.journal.store import journal
from onerater.journal.store.closings import Closing, append_closing


def rows(books, *kinds):
    with books.engine.db.transaction() as connection:
        found = list(journal.stream_rows(connection, date.min, date.max))
    return [row for row in found if not kinds or row.kind in kinds]


def posted(books, *kinds):
    """Each row as `date debit credit amount`, and its product if it has one."""
    return [
        f"{row.date} {row.debit} {row.credit} {row.amount} {row.product or ''}".strip()
        for row in rows(books, *kinds)
    ]


def balances(books, through="9999-12-31"):
    """Debits less credits, in books of one currency."""
    with books.engine.db.connection() as connection:
        found = journal.balances(connection, date.fromisoformat(through))
    return {each.account: str(each.amount) for each in found}


def revenue(books, by="to_char(date, 'YYYY-MM')"):
    query = f"""
        SELECT {by}, (-sum(amount))::text FROM journal_postings WHERE account = 'revenue'
        GROUP BY 1 HAVING sum(amount) <> 0
    """
    return dict(books.sql(query))


def close(books, through, action="close"):
    day = through and date.fromisoformat(through)
    with books.engine.db.transaction() as connection:
        append_closing(connection, Closing(action, day, "test", None, books.engine.now(), None))
