from concurrent.futures import ThreadPoolExecutor

import pytest

from onerater.changes.creation import NewSubscription, create_subscription
from onerater.core.transactions import atomic
from onerater.outbox.reading import forget_old_messages, read_messages
from tests.outbox.listener import Listener


@pytest.fixture
def listener(books):
    books.catalog()
    books.customer()
    return Listener(books.engine)


def create(engine, name):
    create_subscription(engine, NewSubscription(id=name, customer="acme", plan="team"))


def test_a_message_that_commits_after_a_later_one_is_not_passed_over(books, listener):
    with atomic(books.engine) as slow:
        create(slow, "slow")
        create(books.engine, "quick")
        assert listener.heard() == ["subscription.created quick"]
    assert listener.heard() == ["subscription.created slow"]
    assert [row.subject for row in books.sql("SELECT subject FROM outbox ORDER BY seq")] == [
        "subscription:slow",
        "subscription:quick",
    ]


def test_readers_beside_writers_all_get_every_message_in_one_order(books, listener):
    names = [f"s{number}" for number in range(24)]

    def follow(reader, writing):
        read = []
        while True:
            is_last_look = all(each.done() for each in writing)
            read += (page := reader.messages(limit=3))
            if is_last_look and not page:
                return read

    readers = [listener, Listener(books.engine)]
    with ThreadPoolExecutor(4) as writers, ThreadPoolExecutor(2) as reading:
        writing = [writers.submit(create, books.engine, name) for name in names]
        one, other = reading.map(lambda reader: follow(reader, writing), readers)
    assert one == other == read_messages(books.engine)
    assert sorted(each.subscription for each in one) == sorted(names)


def test_messages_are_kept_for_thirty_days_and_a_position_is_never_used_again(books, listener):
    create(books.engine, "old")
    listener.messages()
    for age, kept in [("29 days 23:59", 1), ("30 days 00:01", 0)]:
        books.sql("UPDATE outbox SET recorded_at = now() - %s::interval", [age])
        forget_old_messages(books.engine)
        assert len(read_messages(books.engine)) == kept
    create(books.engine, "new")
    assert listener.heard() == ["subscription.created new"]
