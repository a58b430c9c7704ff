"""What the schema refuses, tried in raw SQL."""

from concurrent.futures import ThreadPoolExecutor, wait

import psycopg
import pytest

from onerater.journal.store.closings import closed_through, load_closings
from tests.journal.reading import close, posted
from tests.receivables.desk import invoice

ROW = """
    INSERT INTO journal (entry, position, kind, belongs_to, date, currency, debit, credit, amount)
    VALUES (99, 1, 'payment', '{day}', '{day}', 'EUR', 'bank', {credit}, {amount})
"""


def row(day="2026-05-01", credit="'receivables'", amount=1):
    return ROW.format(day=day, credit=credit, amount=amount)


@pytest.fixture
def books(books):
    books.catalog()
    invoice(books, "100.00")
    return books


def test_the_schema_refuses_each_forbidden_write(books):
    close(books, "2026-04-30")
    for statement, message in {
        "UPDATE journal SET amount = 1": "the journal is final",
        "DELETE FROM journal": "the journal is final",
        "TRUNCATE journal CASCADE": "is final",
        "SELECT post_documents('{1}')": "facts_are_posted_once",
        row(credit="NULL"): "null value",
        row(credit="'bank'"): "journal_check",
        row(amount=-1): "journal_amount_check",
        row(day="2026-04-30"): "closed through 2026-04-30",
        "UPDATE closings SET through = '2026-03-31'": "a closing is final",
        "DELETE FROM closings": "a closing is final",
    }.items():
        with pytest.raises(psycopg.IntegrityError, match=message):
            books.sql(statement)
    books.sql(row())


def test_closings_move_forward_and_reopenings_back(books):
    close(books, "2026-04-30")
    for through, action in (
        ("2026-04-30", "close"),
        ("2026-03-31", "close"),
        ("2026-05-31", "reopen"),
    ):
        with pytest.raises(psycopg.IntegrityError, match="must close further days"):
            close(books, through, action)
    close(books, None, "reopen")
    books.sql(row(day="2026-04-30"))
    with books.engine.db.connection() as connection:
        assert closed_through(connection) is None
        assert [each.action for each in load_closings(connection)] == ["close", "reopen"]


def test_closing_waits_for_a_posting_in_flight(books):
    with ThreadPoolExecutor(1) as pool:
        with books.engine.db.transaction() as connection:
            connection.execute(row(day="2026-04-30"))
            closing = pool.submit(close, books, "2026-04-30")
            assert not wait([closing], timeout=0.3).done
        closing.result()
    assert "2026-04-30 bank receivables 1" in posted(books)


def test_a_zone_that_postgresql_lacks_stops_no_posting(books):
    assert books.sql("SELECT zone_or_utc('Mars/Olympus') AS zone")[0].zone == "UTC"
