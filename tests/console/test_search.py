import pytest

from onerater.console import search


@pytest.mark.parametrize("walked_max", [1, 100])
def test_a_search_pages_through_matches_wherever_they_are(books, monkeypatch, walked_max):
    monkeypatch.setattr(search, "_CUSTOMERS_WALKED_MAX", walked_max)
    for customer in "abcdef":
        books.customer(customer, name="Northwind" if customer in "adf" else "Southgate")
    pages = [search.search_customers(books.engine, "NORTH", after, 2) for after in (None, "d")]
    assert [[each.id for each in page] for page in pages] == [["a", "d"], ["f"]]
