import pytest

from tests.frames import client_for, run_command


@pytest.fixture
def books(stripe_books):
    """With the usual catalog: seats at 10.00 a month, and envelopes at 0.01."""
    stripe_books.catalog()
    return stripe_books


@pytest.fixture
def api(books, api_key):
    """Stripe's webhooks arrive through it."""
    with client_for(books.engine, api_key) as client:

        def post(body, signature):
            headers = {"Stripe-Signature": signature, "Authorization": ""}
            return client.post("/webhooks/stripe", content=body, headers=headers).status_code

        books.is_deaf = True
        books.sim.add_endpoint(post)
        yield client


@pytest.fixture
def cli(books):
    settings = books.engine.settings
    return lambda *words, **options: run_command(settings, books.sim, *words, **options)
