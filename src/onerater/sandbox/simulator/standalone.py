"""The simulator as a program of its own, with a clock that keeps running."""

import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from .quirks import Quirks
from .simulator import Simulator

TICK_SECONDS = 0.2


def serve(
    port: int,
    webhook_url: str | None = None,
    *,
    seed: int = 0,
    quirks: Quirks | None = None,
    remote_webhooks: bool = False,
    stop: threading.Event | None = None,
) -> None:
    """Print the settings for reaching a new simulator, and run it until interrupted or stopped."""
    stop = stop or threading.Event()
    start = datetime.fromtimestamp(time.time(), UTC)
    with Simulator(
        start,
        seed,
        quirks=quirks,
        port=port,
        signature_clock=time.time,
        remote_webhooks=remote_webhooks,
    ) as simulator:
        if webhook_url:
            simulator.add_endpoint(webhook_url)
        print(f"ONERATER_STRIPE_API_BASE={simulator.url}")
        print(f"ONERATER_STRIPE_API_KEY={simulator.api_key}")
        print(f"ONERATER_STRIPE_WEBHOOK_SECRET={simulator.webhook_secret}", flush=True)
        last_tick = time.monotonic()
        with suppress(KeyboardInterrupt):
            while not stop.wait(TICK_SECONDS):
                tick = time.monotonic()
                simulator.advance(timedelta(seconds=tick - last_tick))
                last_tick = tick
