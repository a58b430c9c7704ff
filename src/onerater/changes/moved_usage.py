"""Which of a customer's events have left or joined the parked list since some seq."""

from datetime import datetime

from pydantic import BaseModel

from onerater.core.db.pool import Connection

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


def usage_taken_up_since(connection: Connection, customer: str, seq: int) -> list[MovedUsage]:
    return _moved(connection, _TAKEN_UP, customer, seq)


def usage_parked_since(connection: Connection, customer: str, seq: int) -> list[MovedUsage]:
    return _moved(connection, _PARKED, customer, seq)


def has_only_gained_events(connection: Connection, subscription: str, seq: int) -> bool:
    """False if, since `seq`, its usage was corrected or it has taken up parked events."""
    return not connection.execute(
        """
        SELECT FROM events WHERE subscription = %(id)s AND seq > %(seq)s AND revision > 0
        UNION ALL
        SELECT FROM event_voids v JOIN subscriptions s ON s.id = v.subscription
        WHERE s.id = %(id)s AND v.seq > %(seq)s AND v.time < coalesce(s.ends_at, 'infinity')
        LIMIT 1
        """,
        {"id": subscription, "seq": seq},
    ).rowcount


def _moved(connection: Connection, events: str, customer: str, seq: int) -> list[MovedUsage]:
    rows = connection.execute(_BY_METER.format(events=events), {"customer": customer, "seq": seq})
    return [MovedUsage(**row._asdict()) for row in rows]
