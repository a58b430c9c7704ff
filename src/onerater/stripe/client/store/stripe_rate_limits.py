"""For each of Stripe's endpoints, the latest second in which calls have been booked."""

from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_value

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


def take_turn(connection: Connection, endpoint: str, second: int, limit: int) -> int | None:
    """Books a call in the first second with room, and returns it. None if that is too far off."""
    parameters = {"endpoint": endpoint, "now": second, "limit": limit}
    return find_value(connection, int, _TAKE_TURN, parameters)
