from contextlib import ExitStack

import pytest

from onerater.sandbox.simulator import Simulator
from tests.books import at
from tests.upgrade.company import Company
from tests.upgrade.released import check_out


@pytest.fixture(scope="session")
def tree(tmp_path_factory):
    return check_out(tmp_path_factory.mktemp("released"))


@pytest.fixture
def new_company(create_database, tmp_path):
    """Each call gives a company with a Stripe account and an empty database, and its settings."""
    with ExitStack() as stack:

        def make():
            sim = stack.enter_context(Simulator(start=at("2026-04-01")))
            return Company(sim), {
                "database_url": stack.enter_context(create_database("template0")),
                "home": tmp_path / "home",
                "stripe_api_key": sim.api_key,
                "stripe_api_base": sim.url,
                "stripe_webhook_secrets": (sim.webhook_secret,),
                "stripe_rate_limit": 0,
            }

        yield make
