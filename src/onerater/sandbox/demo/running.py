"""Playing the story, and keeping its Stripe account alive afterwards."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from onerater.core.clock import SystemClock
from onerater.sandbox.demo.crash import waiting_process
from onerater.sandbox.demo.stage import throwaway_stage
from onerater.sandbox.demo.story import Story, complete_checkouts, start_for
from onerater.sandbox.simulator import Simulator

CHECKOUT_SECONDS = 10
_TICK_SECONDS = 0.25

_log = logging.getLogger(__name__)


@contextmanager
def played_story(end: datetime, public_url: str, on_days: Callable[[int], None]) -> Iterator[Story]:
    """Plays the story, on a database and a simulator that last until the block ends."""
    with waiting_process() as victim, throwaway_stage(start_for(end), public_url) as stage:
        story = Story(*stage, victim, end)
        reached = story.start
        for time, scene in story.scenes():
            story.play(time, scene)
            on_days((time - reached).days)
            reached = time
        yield story


@contextmanager
def following_the_wall_clock(simulator: Simulator) -> Iterator[None]:
    stop = threading.Event()

    def tick() -> None:
        while not stop.wait(_TICK_SECONDS):
            try:
                simulator.advance_to(SystemClock().now())
                complete_checkouts(simulator, timedelta(seconds=CHECKOUT_SECONDS))
            except Exception:
                _log.exception("The simulator's clock missed a tick")

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
