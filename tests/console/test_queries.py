import pytest

from onerater.console import queries


@pytest.mark.parametrize("walked_max", [1, 100])
def test_a_search_pages_through_matches_wherever_they_are(books, monkeypatch, walked_max):
    monkeypatch.setattr(queries, "_CUSTOMERS_WALKED_MAX", walked_max)
    for customer in "abcdef":
        books.customer(customer, name="Northwind" if customer in "adf" else "Southgate")
    pages = [queries.search_customers(books.engine, "NORTH", after, 2) for after in (None, "d")]
    assert [[each.id for each in page] for page in pages] == [["a", "d"], ["f"]]
