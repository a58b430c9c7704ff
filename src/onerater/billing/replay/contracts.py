"""Replaying one subscription under each phase of its contract that is not over."""

from datetime import datetime

from onerater.billing.replay.comparing import Replay, replay
from onerater.billing.replay.costs import Side
from onerater.catalog.pricebook import PriceBook
from onerater.core.db.pool import Connection
from onerater.subscriptions.loading import load_subscription
from onerater.subscriptions.model import Subscription

# Renewals may go on for ever.
_PHASES_MAX = 6


def replay_phases(
    connection: Connection, book: PriceBook, before: Subscription, now: datetime
) -> list[Replay]:
    """Compares it as it was with how it is stored now, wherever the difference changes."""
    after = load_subscription(connection, before.id)
    starts = {phase.start for s in (before, after) for phase in s.phases if phase.start > now}
    replays: list[Replay] = []
    for at in [now, *sorted(starts)][:_PHASES_MAX]:
        new = replay(connection, Side(book, [before], at), Side(book, [after], at))
        if new.differences != (replays[-1].differences if replays else []):
            replays.append(new)
    return replays
