from tests.stripe.conftest import api, books, cli  # noqa: F401
