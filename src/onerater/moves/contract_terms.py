"""The terms of a contract that only we can keep, as differences."""

from collections.abc import Iterator
from datetime import date, datetime
from itertools import pairwise

from onerater.catalog.days import Days
from onerater.changes.contracts.fee_terms import values_of
from onerater.core.db.pool import Connection
from onerater.moves.bills import Ours
from onerater.moves.requests import MoveDifference as Difference
from onerater.subscriptions.store.contracts import contracts_of

_UNPAUSED = {"is_paused": False}


def contract_differences(ours: Ours) -> Iterator[Difference]:
    """Yields those that hold in both directions."""
    s, start = ours.subscription, ours.start
    changes = [
        term.starts_at
        for term in s.terms
        if term.starts_at > start and values_of(term) | _UNPAUSED != values_of(ours.term)
    ]
    if s.stripe_sub_id:
        phases = pairwise(s.phases)
        changes = [b.start for a, b in phases if b.start >= start and not b.prices_fees_like(a)]
    if changes:
        words = f"Its contract changes the fees on {_day(ours, changes[0])}; only we follow that."
        yield Difference(name="later_phases", description=words)
    if pauses := [p for p in s.phases if p.is_paused and (p.end is None or p.end > start)]:
        day = _day(ours, max(pauses[0].start, start))
        words = f"Its contract pauses the fees from {day}; only we follow that."
        yield Difference(name="pause", description=words)
    if s.fees_in_arrears:
        words = f"From {_day(ours, start)} Stripe charges fees in advance, and we in arrears."
        yield Difference(name="fees_in_arrears", description=words)


def committed_term(connection: Connection, ours: Ours, now: datetime) -> Iterator[Difference]:
    """Yields the difference that it makes to leave us while it is committed."""
    s = ours.subscription
    if s.contract is None:
        return
    end = contracts_of(connection, [s.id])[s.id].commitment.end_at(now)
    if end and end > ours.start:
        words = f"It is committed until {_day(ours, end)}, but Stripe lets it be lowered or ended."
        yield Difference(name="committed_term", description=words)


def _day(ours: Ours, instant: datetime) -> date:
    return Days(ours.subscription.timezone).day_of(instant)
