"""Taking in the events that wait in the inbox or on the parked list, before usage is rated."""

from collections.abc import Sequence

from onerater.core.engine import Engine
from onerater.core.transactions import beforehand, is_in_transaction
from onerater.usage.inbox import drain_inbox
from onerater.usage.parking import reroute_events
from onerater.usage.store.parked_events import are_more_parked_than

# So many are taken up in about a second.
PARKED_EVENTS_FEW = 20_000


def take_in_waiting_events(engine: Engine, concerning: Sequence[str] | None = None) -> None:
    """Drains the inbox and routes events afresh; given subscriptions, only their customers'."""
    # Confirming a preview has only just done this, and has written since.
    if is_in_transaction(engine) and engine.seen and engine.seen.previewed_at:
        return
    with beforehand(engine):
        drain_inbox(engine)
        reroute_events(engine, concerning)


def take_in_unless_many(engine: Engine) -> None:
    """Takes in waiting events, but leaves many parked ones to the worker or the next rating."""
    if engine.is_preview:
        return
    with engine.db.connection() as connection:
        are_many = are_more_parked_than(connection, PARKED_EVENTS_FEW)
    take_in_waiting_events(engine, [] if are_many else None)
