"""Posting entries to the ledger, each on the seller's day."""

from collections.abc import Sequence

from onerater.catalog.days import load_days
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.ledger.store.ledger_entries import LedgerEntry, append_entries, days_booked


def post_entries(connection: Connection, engine: Engine, entries: Sequence[LedgerEntry]) -> None:
    """Stores those that are not zero. A payment keeps the day that it was first booked on."""
    if not (entries := [entry for entry in entries if entry.amount]):
        return
    now, day_of = engine.now(), load_days(connection).day_of
    days = {at: day_of(at) for at in {entry.effective_at for entry in entries}}
    if payments := {entry.payment for entry in entries if entry.payment}:
        days |= days_booked(connection, payments)
    append_entries(connection, entries, days, now, engine.actor)
