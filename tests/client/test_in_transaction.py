import asyncio
from datetime import datetime
from decimal import Decimal

import psycopg
import pytest
from psycopg.rows import dict_row

from onerater.client import record_usage, record_usage_async
from onerater.errors import InvalidInputError
from onerater.usage.inbox import drain_inbox
from tests.books import plan

EVENT = {"id": "é1", "customer": "acme", "meter": "envelopes", "time": "2026-04-03T10:00:00Z"}


@pytest.fixture
def application(books, database_url):
    books.catalog(plan(envelopes="1.00"))
    books.subscribe()
    books.sweep("2026-04-10")
    with psycopg.connect(
        database_url,
        options="-c search_path=elsewhere",
        row_factory=dict_row,
        cursor_factory=psycopg.RawCursor,
    ) as connection:
        yield connection


def test_usage_commits_and_rolls_back_with_the_application(books, application):
    record_usage(application, **EVENT | {"id": "undone"}, value=100)
    application.rollback()
    assert books.sql("SELECT * FROM event_inbox") == []
    for _ in range(2):
        record_usage(application, **EVENT, value=Decimal("2.5"))
        application.commit()
    books.sweep("2026-05-01")
    assert books.amounts("usage") == ["2.50"]


def test_an_open_transaction_stalls_nothing_and_is_billed_once_when_it_commits(books, application):
    record_usage(application, **EVENT, value=7)
    record_usage(application, **EVENT | {"id": "both"}, value=3)
    assert books.use(3, EVENT["time"], id="both").accepted == 1
    books.sweep("2026-05-01")
    assert books.amounts("usage") == ["3.00"]
    application.commit()
    books.sweep("2026-07-01")
    assert books.amounts("usage") == ["3.00", "7.00"]


def test_an_asynchronous_connection_works_alike(books, application, database_url):
    async def work():
        async with await psycopg.AsyncConnection.connect(database_url) as connection:
            await record_usage_async(connection, **EVENT | {"id": "undone"}, value=100)
            await connection.rollback()
            await record_usage_async(connection, **EVENT, value=0.1)
            with pytest.raises(TypeError, match="record_usage_async"):
                record_usage(connection, **EVENT, value=1)

    asyncio.run(work())
    drain_inbox(books.engine)
    assert books.sql("SELECT id, value FROM events") == [("é1", Decimal("0.1"))]


@pytest.mark.parametrize(
    "fault",
    [
        {"id": ""},
        {"id": "x" * 201},
        {"id": "\ud800"},
        {"customer": "a\0"},
        {"time": datetime.fromisoformat("2026-04-03T10:00:00")},
        {"time": "yesterday"},
        {"time": "1970-01-01T00:00:00Z"},
        {"value": -1},
        {"value": 10**15},
        {"value": float("nan")},
        {"value": True},
    ],
)
def test_a_malformed_event_raises_at_once_and_spares_the_transaction(books, application, fault):
    record_usage(application, **EVENT, value=1)
    with pytest.raises(InvalidInputError):
        record_usage(application, **EVENT | {"value": 1} | fault)
    application.commit()
    assert drain_inbox(books.engine) == 1
