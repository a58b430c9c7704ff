"""Events that no subscription holds are parked, and only an event's latest revision counts."""

from onerater.audit.queries import Check

_IS_LIVE = "NOT EXISTS (SELECT FROM event_voids v WHERE v.event = e.seq)"
_NO_MONEY = "NULL::text AS subscription, NULL::numeric AS amount, NULL::text AS currency"

# Each revision after the first stands for one void that did not end its event.
UNATTACHED_COUNTS = """
    SELECT (SELECT count(*) FROM parked_events) AS parked,
           (SELECT count(*) FROM event_voids) - count(*) AS voided,
           (SELECT count(*) FROM event_inbox WHERE rejection IS NULL) AS waiting,
           (SELECT count(*) FROM event_inbox WHERE rejection IS NOT NULL) AS rejected
    FROM events WHERE revision > 0
"""

EVENT_CHECKS = (
    Check(
        "event_lost",
        f"""
        SELECT e.customer AS subject, e.customer, {_NO_MONEY}, count(*) AS events, min(e.id) AS id
        FROM events e
        WHERE NOT EXISTS (SELECT FROM subscriptions s WHERE s.id = e.subscription) AND {_IS_LIVE}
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
        WHERE later.revision > 0 AND {_IS_LIVE}
        """,
        "Event {id} of {customer} was replaced, but the original still counts.",
    ),
)
