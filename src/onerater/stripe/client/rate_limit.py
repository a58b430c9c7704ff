"""One allowance of calls for each of Stripe's endpoints, shared by every process."""

from onerater.core.clock import SleepingClock
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.stripe.client.gateway import NotExecutedError

_WAIT_SECONDS_MAX = 10
# A turn can be so far ahead only if the clock has been set back.
_IS_OUTDATED = f"(r.second NOT BETWEEN %(now)s AND %(now)s + {2 * _WAIT_SECONDS_MAX})"

_TAKE_TURN = f"""
    INSERT INTO stripe_rate_limits AS r VALUES (%(endpoint)s, %(now)s, 1)
    ON CONFLICT (endpoint) DO UPDATE
    SET second = CASE WHEN {_IS_OUTDATED} THEN %(now)s
                      ELSE r.second + (r.calls >= %(limit)s)::integer END,
        calls = CASE WHEN {_IS_OUTDATED} OR r.calls >= %(limit)s THEN 1 ELSE r.calls + 1 END
    WHERE {_IS_OUTDATED} OR r.second < %(now)s + {_WAIT_SECONDS_MAX}
    RETURNING second
"""


def wait_for_turn(connection: Connection, engine: Engine, endpoint: str) -> None:
    """Books a call in the first second with room, and waits for it on the engine's clock."""
    limit = engine.settings.stripe_rate_limit
    if not limit or not isinstance(engine.clock, SleepingClock):
        return
    parameters = {"endpoint": endpoint, "now": int(engine.now().timestamp()), "limit": limit}
    turn = connection.execute(_TAKE_TURN, parameters).fetchone()
    if turn is None:
        raise NotExecutedError(f"Too many calls are waiting for {endpoint}; try again shortly.")
    if (seconds := turn.second - engine.now().timestamp()) > 0:
        engine.clock.sleep(seconds)
