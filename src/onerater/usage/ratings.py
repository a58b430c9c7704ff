"""What `measure` has worked out, and how it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from onerater.core.db.pool import Connection
from onerater.rating.minimums import Commitment
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.subscriptions.dates import note_billed_early, save_usage_progress
from onerater.usage.measurements import MeasuredPeriods, Measurement
from onerater.usage.periods import UsagePeriod
from onerater.usage.store.measurements import store_measurements
from onerater.usage.store.prepaid_grants import NewGrantRow, insert_grants
from onerater.usage.store.routing_changes import note_routing_change
from onerater.usage.store.usage_periods import (
    save_whether_rated,
    store_periods,
)


@dataclass
class Rating:
    closing: Sequence[UsagePeriod]
    # Periods closed earlier that had to be looked at again.
    reopened: Sequence[UsagePeriod]
    # What they had before, by subscription and start.
    measured: MeasuredPeriods = field(default_factory=dict)
    measurements: list[Measurement] = field(default_factory=list)
    # Subscriptions that may have events for a meter that the period turned out not to price.
    to_reroute: set[str] = field(default_factory=set)
    # The minimums of its periods, and of the phases that end in them.
    commitments: list[Commitment] = field(default_factory=list)
    new_grants: Sequence[NewGrantRow] = ()
    # It draws on grants that it has not locked, so it must not be stored.
    is_forecast: bool = False

    def billed_early(self) -> dict[str, datetime]:
        """Returns how far it counts the running period of each subscription that it bills early."""
        return {m.subscription: m.period_end for m in self.measurements if m.timing == "early"}


def store_rating(
    connection: Connection, subscriptions: Sequence[Subscription], rating: Rating
) -> None:
    """Saves a whole rating, for callers that have nothing else to save on the subscriptions."""
    store_rated_periods(connection, rating)
    store_measurements(connection, rating.measurements)
    save_usage_progress(connection, subscriptions)


def store_rated_periods(connection: Connection, rating: Rating) -> None:
    """Saves a rating's periods. The caller saves its measurements and progress with them."""
    assert not rating.is_forecast, "a rating that is stored is measured with drawing=FOR_GOOD"
    insert_grants(connection, rating.new_grants)
    store_periods(connection, rating.closing)
    for name, through in rating.billed_early().items():
        note_billed_early(connection, name, through)
    if rating.reopened:
        save_whether_rated(connection, rating.reopened)
    if rating.to_reroute:
        note_routing_change(connection, rating.to_reroute)
