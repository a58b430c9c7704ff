import pytest


@pytest.fixture
def books(stripe_books):
    """With the usual catalog: seats at 10.00 a month, and envelopes at 0.01."""
    stripe_books.catalog()
    return stripe_books
