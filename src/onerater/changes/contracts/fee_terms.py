"""The `terms` rows that bill a contract's fees."""

from datetime import datetime

from onerater.subscriptions.model import Term
from onerater.subscriptions.phases import Phase


def term_of(phase: Phase, subscription_id: str, anchor: datetime) -> Term:
    seats = 1 if phase.seats is None else phase.seats
    return Term(subscription_id, phase.start, phase.plan, seats, anchor, is_settled=False)
