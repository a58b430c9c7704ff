import gc
import tracemalloc
from decimal import Decimal

from onerater.catalog import pricebook, stored
from onerater.catalog.pricebook import load_price_book
from tests.books import at, plan


def load_afresh(books):
    pricebook._latest.clear()
    with books.engine.db.connection() as connection:
        return load_price_book(connection)


def memory_of_the_book(books):
    tracemalloc.start()
    try:
        book = load_afresh(books)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], book
    finally:
        tracemalloc.stop()


def test_old_versions_take_little_memory_and_still_give_their_prices(books, monkeypatch):
    def apply(day):
        books.move_to(f"2026-04-{day:02}")
        usage = dict.fromkeys(["envelopes", "calls", "senders", "mailboxes"], f"{day}")
        books.catalog(*(plan(f"p{number}", f"{day}", **usage) for number in range(30)))

    apply(1)
    one, _ = memory_of_the_book(books)
    for day in range(2, 13):
        apply(day)
    twelve, book = memory_of_the_book(books)
    assert twelve < 3 * one

    monkeypatch.setattr(stored, "_PARSED_BYTES_MAX", 2_000)
    for day in range(1, 13):
        version = book.plan_at("p7", at(f"2026-04-{day:02}"))
        assert (version.number, version.plan.seat_price) == (day, Decimal(day))
    assert len(stored._parsed.plans) < 12


def test_a_plan_that_is_only_written_differently_keeps_its_version(books):
    books.catalog(plan(seat_price="10"))
    books.sql(
        "INSERT INTO catalogs (version, effective_from, content) SELECT 2, effective_from,"
        " content #- '{plans,team,on_plan_change}' FROM catalogs"
    )
    assert [version.number for version in load_afresh(books).plan_versions["team"]] == [1]
