from tests.stripe.conftest import books  # noqa: F401
