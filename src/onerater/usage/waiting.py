"""Taking in the events that wait in the inbox or on the parked list, before usage is rated."""

from collections.abc import Sequence

from onerater.core.engine import Engine
from onerater.core.transactions import beforehand, is_in_transaction
from onerater.usage.inbox import drain_inbox
from onerater.usage.parking import reroute_events

# So many are taken up in about a second.
PARKED_EVENTS_FEW = 20_000


def take_in_waiting_events(engine: Engine, concerning: Sequence[str] | None = None) -> None:
    """Given subscriptions, it leaves the parked events of other customers to the worker."""
    # Confirming a preview has only just done this, and has written since.
    if is_in_transaction(engine) and engine.seen and engine.seen.previewed_at:
        return
    with beforehand(engine):
        drain_inbox(engine)
        reroute_events(engine, concerning)


def take_in_unless_many(engine: Engine) -> None:
    """Many parked events are left to the worker, or to whatever rates their customer next."""
    if engine.is_preview:
        return
    with engine.db.connection() as connection:
        query = "SELECT FROM parked_events OFFSET %s LIMIT 1"
        are_many = connection.execute(query, [PARKED_EVENTS_FEW]).rowcount
    take_in_waiting_events(engine, [] if are_many else None)
