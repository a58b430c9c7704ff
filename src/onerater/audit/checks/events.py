"""Events that no subscription takes are parked, and only an event's latest revision counts."""

from typing import NamedTuple

from onerater.audit.checks.queries import Check
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_one

_IS_LIVE = "NOT EXISTS (SELECT FROM event_voids v WHERE v.event = e.seq)"
_NO_MONEY = "NULL::text AS subscription, NULL::numeric AS amount, NULL::text AS currency"

_UNATTACHED = """
    SELECT (SELECT count(*) FROM parked_events) AS parked,
           (SELECT count(*) FROM event_voids) AS voided,
           (SELECT count(*) FROM event_inbox WHERE rejection IS NULL) AS waiting,
           (SELECT count(*) FROM event_inbox WHERE rejection IS NOT NULL) AS rejected
"""

# The recount has seen every event, so these read the whole table only if it met what they look for:
# %(has_strays)s, an event on a subscription that does not exist, or %(has_revisions)s.
EVENT_CHECKS = (
    Check(
        "event_lost",
        f"""
        SELECT e.customer AS subject, e.customer, {_NO_MONEY}, count(*) AS events, min(e.id) AS id
        FROM events e
        WHERE (e.subscription IS NULL OR %(has_strays)s) AND {_IS_LIVE}
          AND NOT EXISTS (SELECT FROM subscriptions s WHERE s.id = e.subscription)
          AND NOT EXISTS (SELECT FROM parked_events p
                          WHERE (p.customer, p.id, p.revision) = (e.customer, e.id, e.revision))
        GROUP BY e.customer
        """,
        "Events of {customer} are on no subscription and not parked: {events}, such as {id}.",
    ),
    Check(
        "event_counted_twice",
        f"""
        SELECT e.customer || ' ' || e.id AS subject, e.customer, {_NO_MONEY}, e.id
        FROM events later
        JOIN events e ON (e.customer, e.id, e.revision)
                       = (later.customer, later.id, later.revision - 1)
        -- With > the planner would read the whole primary key, in no order on disk.
        WHERE %(has_revisions)s AND later.revision <> 0 AND {_IS_LIVE}
        """,
        "Event {id} of {customer} was replaced, but the original still counts.",
    ),
)


class Unattached(NamedTuple):
    parked: int
    voided: int
    waiting: int
    rejected: int


def count_unattached(connection: Connection) -> Unattached:
    """Counts the events that no subscription's recount will meet as live."""
    return fetch_one(connection, Unattached, _UNATTACHED)
