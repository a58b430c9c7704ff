"""What has arrived for a subscription, or been voided, since some seq."""

from datetime import datetime

from pydantic import BaseModel

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_value

# For other tables' queries: a row for each event or void that the subscription `s` has not rated.
UNRATED_EVENTS = """
    SELECT true FROM events e WHERE e.subscription = s.id AND e.seq > s.usage_watermark
    UNION ALL
    SELECT true FROM event_voids v WHERE v.subscription = s.id AND v.seq > s.usage_watermark
"""
COUNT_OF_EVENTS = "SELECT count(*) FROM events"

_BY_METER = """
    SELECT s.id AS subscription, e.meter, count(*) AS events,
           min(e.time) AS earliest, max(e.time) AS latest
    FROM subscriptions s, LATERAL ({events} OFFSET 0) e
    WHERE s.customer = %(customer)s GROUP BY 1, 2 ORDER BY 1, 2
"""
_TAKEN_UP = "SELECT * FROM events WHERE subscription = s.id AND seq > %(seq)s AND revision > 0"
_PARKED = """
    SELECT p.* FROM event_voids v, LATERAL (
        SELECT p.* FROM events e JOIN parked_events p USING (customer, id)
        WHERE (e.subscription, e.seq) = (s.id, v.event) OFFSET 0) p
    WHERE v.subscription = s.id AND v.seq > %(seq)s
"""


class MovedUsage(BaseModel):
    subscription: str
    meter: str
    events: int
    earliest: datetime
    latest: datetime


def earliest_arrival_after(seq: str) -> str:
    """Builds the query for the earliest time among the later events of the subscription `s`."""
    # OFFSET keeps the planner on the index by arrival.
    return f"""SELECT min(time) FROM (
        SELECT time FROM events
        WHERE subscription = s.id AND seq > {seq} AND seq <= s.watermark OFFSET 0) e"""


def has_events_of(subscription: str, meter: str) -> str:
    """Builds the condition that any event is routed there, from two SQL expressions."""
    return (
        f"EXISTS (SELECT FROM events e WHERE e.subscription = {subscription} AND e.meter = {meter})"
    )


def usage_taken_up_since(connection: Connection, customer: str, seq: int) -> list[MovedUsage]:
    query = _BY_METER.format(events=_TAKEN_UP)
    return fetch_all(connection, MovedUsage, query, {"customer": customer, "seq": seq})


def usage_parked_since(connection: Connection, customer: str, seq: int) -> list[MovedUsage]:
    query = _BY_METER.format(events=_PARKED)
    return fetch_all(connection, MovedUsage, query, {"customer": customer, "seq": seq})


def has_only_gained_events(connection: Connection, subscription: str, seq: int) -> bool:
    """Says whether none of its usage was corrected, or taken off the parked list, since `seq`."""
    return not find_value(
        connection,
        bool,
        """
        SELECT true FROM events WHERE subscription = %(id)s AND seq > %(seq)s AND revision > 0
        UNION ALL
        SELECT true FROM event_voids v JOIN subscriptions s ON s.id = v.subscription
        WHERE s.id = %(id)s AND v.seq > %(seq)s AND v.time < coalesce(s.ends_at, 'infinity')
        LIMIT 1
        """,
        {"id": subscription, "seq": seq},
    )
