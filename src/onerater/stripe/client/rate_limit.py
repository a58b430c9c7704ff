"""One allowance of calls for each of Stripe's endpoints, shared by every process."""

from onerater.core.clock import SleepingClock
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.stripe.client.gateway import NotExecutedError
from onerater.stripe.client.store.stripe_rate_limits import take_turn


def wait_for_turn(connection: Connection, engine: Engine, endpoint: str) -> None:
    """Books a call in the first second with room, and waits for it on the engine's clock."""
    limit = engine.settings.stripe_rate_limit
    if not limit or not isinstance(engine.clock, SleepingClock):
        return
    turn = take_turn(connection, endpoint, int(engine.now().timestamp()), limit)
    if turn is None:
        raise NotExecutedError(f"Too many calls are waiting for {endpoint}; try again shortly.")
    if (seconds := turn - engine.now().timestamp()) > 0:
        engine.clock.sleep(seconds)
