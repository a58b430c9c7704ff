"""A database and a Stripe account that exist only while the demo runs."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

from onerater.core.db import embedded
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.sandbox.simulator import Simulator


@contextmanager
def throwaway_stage(start: datetime, public_url: str) -> Iterator[tuple[Engine, Simulator]]:
    """Makes a database and a simulator for the demo alone.

    No ONERATER_* variable is read, so nothing of the user's can be reached.
    """
    # A proxy could not reach the simulator.
    os.environ["no_proxy"] = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")]))
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="onerater-demo-data-")))
        stack.callback(embedded.stop, home)
        simulator = stack.enter_context(Simulator(start))
        settings = Settings(
            database_url=embedded.start(home),
            home=home,
            stripe_api_key=simulator.api_key,
            stripe_webhook_secrets=(simulator.webhook_secret,),
            stripe_api_base=simulator.url,
            stripe_rate_limit=0,
            public_url=public_url,
        )
        engine = Engine.open(settings, simulator).acting_as("demo")
        stack.callback(engine.close)
        yield engine, simulator
